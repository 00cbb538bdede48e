import pandas as pd
import pytest

from basketlab.lists.simulation import START


@pytest.fixture
def make_log():
    """Build a log from rows of "day state [recommender [item [user]]]"; the recommender "-" is blank."""

    def build_log(*rows):
        defaults = ["", "", "a", "milk", "ann"]
        cells = [row.split() + defaults[len(row.split()) :] for row in rows]
        frame = pd.DataFrame(cells, columns=["time", "state", "recommender", "item", "user"])
        time = START + pd.to_timedelta(frame["time"].astype(float), unit="D")
        return frame.assign(time=time, recommender=frame["recommender"].replace("-", ""))

    return build_log


@pytest.fixture
def to_time():
    """Convert days since START to a timestamp."""
    return lambda days: START + pd.Timedelta(days=days)
