import numpy as np
import pandas as pd
import pytest

import basketlab as bl


@pytest.fixture(scope="session")
def sales():
    """Ten weeks of sales with known patterns. Customer c visits every seven days, on weekday c % 7.

    Everyone buys milk each week, soap every fourth week, and one of two colas. Sauce co-occurs with pasta.
    "launch" has a constant rate from week 6, "craze" spikes in the last week, and 40 others are random.
    """
    rng = np.random.default_rng(0)
    lines = []
    for customer in range(70):
        for week in range(10):
            items = ["milk", rng.choice(["cola", "diet cola"])]
            items += [f"other{i:02}" for i in rng.choice(40, 3, replace=False)]
            items += ["soap"] * ((week + customer) % 4 == 0)
            items += ["pasta", "sauce"] * (rng.random() < 0.2)
            items += ["launch"] * (week >= 6 and (customer + week) % 3 == 0)
            items += ["craze"] * (rng.random() < (0.5 if week == 9 else 0.04))
            time = pd.Timestamp("2024-01-01") + pd.Timedelta(days=7 * week + customer % 7)
            lines += [(f"{customer}-{week}", f"c{customer:02}", time, str(item)) for item in items]
    return pd.DataFrame(lines, columns=["basket", "customer", "time", "item"])


@pytest.fixture(scope="session")
def weekly_baskets(sales):
    return bl.read(sales)


@pytest.fixture(scope="session")
def model_path(weekly_baskets, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "history.npz"
    bl.model("history").fit(weekly_baskets).save(path)
    return path
