"""The validation of arguments, in Python and on the command line."""

import numpy as np
import pandas as pd
import pytest

import basketlab as bl
from basketlab import report
from basketlab.model_selection import backtests, calibration


@pytest.mark.parametrize(
    ("keywords", "flags", "parameter_text", "flag_text"),
    [
        (
            {"again_only": True},
            "--again-only",
            "`again_only` requires `customer`",
            "--again-only requires --customer",
        ),
        (
            {"again_only": True, "new_only": True},
            "--again-only --new-only",
            "`new_only` and `again_only`",
            "--new-only and --again-only",
        ),
        ({"at": "soon"}, "--at soon", "`at`='soon'", "--at='soon'"),
        ({"within": 400}, "--within 400", "`within`=400", "--within=400"),
        ({"n": 0}, "-n 0", "`n`=0", " -n=0"),
        ({"per_category": 1}, "--per-category 1", "`per_category` requires", "--per-category requires"),
    ],
)
def test_error_names_parameter_in_python_and_flag_in_command(
    run_cli, model_path, keywords, flags, parameter_text, flag_text
):
    with pytest.raises(bl.InputError, match=parameter_text) as error:
        bl.load(model_path).recommend(**keywords)
    code, _, stderr = run_cli("recommend", model_path, *flags.split())

    assert "--" not in str(error.value)
    assert code == 2 and flag_text in stderr and "`" not in stderr


@pytest.fixture(scope="module")
def numeric_id_split(sales):
    """A split whose ids count from 0. Item 0 is pasta, item 12 is cola, and both have related items."""
    item_ids = pd.Index(["pasta", *sales["item"].drop_duplicates()]).unique().drop("cola").insert(12, "cola")
    numeric_sales = sales.assign(
        item=item_ids.get_indexer(sales["item"]), customer=sales["customer"].str[1:].astype(int)
    )
    return bl.split.calendar(bl.read(numeric_sales))


@pytest.mark.parametrize("scalar", [0, 12, np.int64(12), 12.0, "12"], ids=repr)
def test_scalar_is_equivalent_to_list_of_one_id(numeric_id_split, scalar):
    train, test = numeric_id_split
    model = bl.model("cos").fit(train)
    text_id = str(int(scalar))
    calls = [
        lambda ids: model.recommend(cart=ids),
        lambda ids: model.recommend(n=100, exclude=ids),
        lambda ids: model.recommend(only=ids),
        lambda ids: model.recommend_many(ids),
        lambda ids: model.related("together" if text_id == "0" else "instead", ids),
        lambda ids: model.audience("1", exclude=ids),
        lambda ids: backtests.compute_gain_curves(model, test, ids),
    ]

    for call in calls:
        expected = call([text_id])
        assert not expected.empty
        pd.testing.assert_frame_equal(call(scalar), expected)
    pd.testing.assert_frame_equal(model.audience(scalar), model.audience(text_id))
    pd.testing.assert_frame_equal(model.recommend(scalar), model.recommend(text_id))


@pytest.mark.parametrize("method", ["recommend", "recommend_many", "recommend_carts", "related", "audience"])
def test_unknown_option_lists_valid_options(model_path, weekly_baskets, method):
    argument = {"recommend_carts": weekly_baskets, "related": "together", "audience": "milk"}.get(
        method, "c01"
    )

    with pytest.raises(bl.InputError, match=r"Unknown option 'in_stock'.*exclude, only, new_only"):
        getattr(bl.load(model_path), method)(argument, in_stock=["milk"])


@pytest.mark.parametrize("value", [pd.DataFrame({"item": ["milk"]}), "sales.csv"], ids=["DataFrame", "path"])
def test_unread_sales_raise_input_error(model_path, weekly_baskets, tmp_path, value):
    model = bl.load(model_path)
    comparison = bl.compare(weekly_baskets, ["pop"])
    calls = [
        ("carts", lambda: model.recommend_carts(value)),
        ("test", lambda: backtests.compute_email_precision({"history": model}, value)),
        ("test", lambda: backtests.compute_gain_curves(model, value, ["milk"])),
        ("test", lambda: calibration.collect_outcomes(model, value, 7)),
        ("comparison", lambda: report.write(value, model, tmp_path)),
        ("winner", lambda: report.write(comparison, value, tmp_path)),
    ]

    for parameter, call in calls:
        with pytest.raises(bl.InputError, match=f"`{parameter}` is a {type(value).__name__}; expected"):
            call()
    assert not list(tmp_path.iterdir())
