"""`sweep`: intermediate results are shared between models without changing any metric."""

import pytest

import basketlab as bl
from basketlab.models import walks
from basketlab.models.walks import BasketWalk
from basketlab.ranker.model import Ranker
from sweep_helpers import SPECS, select_metrics


@pytest.fixture(scope="module")
def split(sample_baskets):
    return bl.split.calendar(sample_baskets)


@pytest.mark.parametrize("daily", [False, True])
def test_sweep_equals_separate_fits(split, daily):
    specs = [*SPECS, "ranker:trees=5", "ranker:trees=5,discovery=0.5"]
    for row in select_metrics(bl.sweep(specs, *split, daily=daily)).to_dict("records"):
        expected = bl.evaluate(bl.model(row["model"]).fit(split.train), split.test, daily=daily)
        assert row == expected.iloc[0].to_dict()


def test_sweep_computes_factors_once_per_alpha(split, monkeypatch):
    calls = []
    original = BasketWalk.compute_factors

    def record_call(model):
        calls.append(model.alpha)
        return original(model)

    monkeypatch.setattr(BasketWalk, "compute_factors", record_call)

    bl.sweep([f"bsrw:alpha={alpha},d={d}" for d in (0.1, 0.5) for alpha in (0.3, 0.7)], *split)

    assert calls == [0.3, 0.7]


def test_walks_share_inversion_per_damping_factor(split, monkeypatch):
    calls = []
    original = walks._sum_series

    def record_call(P, d):
        calls.append(d)
        return original(P, d)

    monkeypatch.setattr(walks, "_sum_series", record_call)

    bl.sweep([f"{name}:base=bn,d={d}" for name in ("rw", "bsrw") for d in (0.1, 0.5)], *split)

    assert calls == [0.1, 0.5]


class CosineWalk(BasketWalk):
    def compute_factors(self):
        return BasketWalk(base="cos").fit(self.baskets).compute_factors()


class ShiftedRanker(Ranker):
    """A ranker whose instances differ in `shift`, an attribute that is not a setting."""

    shift = 0

    def _learn_stages(self):
        return bl.model(f"ranker:trees=5,seed={self.shift}").fit(self.baskets)._learn_stages()


def test_custom_subclasses_do_not_share_results(split):
    rankers = [ShiftedRanker(trees=5).set_spec(f"shifted {shift}") for shift in (1, 2)]
    rankers[0].shift = 1
    rankers[1].shift = 2
    models = [BasketWalk(), CosineWalk(), Ranker(trees=5), *rankers]

    rows = select_metrics(bl.sweep(models, *split)).to_dict("records")

    assert rows == [bl.evaluate(model.fit(split.train), split.test).iloc[0].to_dict() for model in models]
    assert len({row["whr_loo"] for row in rows}) == len(models)


@pytest.mark.parametrize("evaluate_models", [bl.sweep, bl.contrast])
@pytest.mark.parametrize("frame_names", [["train"], ["test"], ["train", "test"]])
def test_sweep_and_contrast_reject_data_frames(split, evaluate_models, frame_names):
    arguments = split._asdict() | {name: getattr(split, name).to_frame() for name in frame_names}

    with pytest.raises(bl.InputError, match=f"`{frame_names[0]}` is a DataFrame; expected Baskets"):
        evaluate_models(["pop", "cos"], **arguments)
