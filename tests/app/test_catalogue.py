import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.support import CATALOGUE_PATH, EAN
from basketlab.app.barcodes import expand_upc_e, has_valid_check_digit
from basketlab.app.catalogue import Catalogue, Product, read_catalogue
from basketlab.app.http_errors import ApiError
from basketlab.app.name_index import NameIndex
from basketlab.errors import InputError


@pytest.fixture(scope="module")
def catalogue():
    return read_catalogue(CATALOGUE_PATH)


def get_names(products):
    return [product.name for product in products]


def write_catalogue(tmp_path, text):
    path = tmp_path / "products.csv"
    path.write_text(text, "utf-8")
    return path


@pytest.mark.parametrize("code", ["4006381333931", "036000291452", "96385074"])
def test_check_digit_detects_every_single_digit_error(code):
    variants = {
        code[:index] + digit + code[index + 1 :] for index in range(len(code)) for digit in "0123456789"
    }

    assert [variant for variant in variants if has_valid_check_digit(variant)] == [code]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("4000000000020", "Penne"),
        ("4 000000 000020", "Penne"),
        ("036000291452", "Paper tissues"),
        ("0036000291452", "Paper tissues"),
        ("36000291452", "Paper tissues"),
        ("9638-5074", "Chewing gum"),
        ("cornflakes", "Corn flakes"),
        ("butter milk", "Buttermilk"),
        ("FRAICHE cre", "Crème fraîche"),
    ],
)
def test_search_accepts_format_variants(catalogue, query, name):
    assert get_names(catalogue.search(query, 10)) == [name]


def test_search_rejects_invalid_check_digit(catalogue):
    with pytest.raises(ApiError, match="check digit"):
        catalogue.search("96385075", 10)


def test_prefix_matches_rank_above_substring_matches(catalogue):
    assert get_names(catalogue.search("milk", 10)) == ["Whole milk", "Milk chocolate", "Buttermilk"]


def test_exact_name_ranks_first_then_popularity():
    table = pd.DataFrame({"item": ["Milk", "Oat milk", "Whole milk"], "popularity": [1, 2, 3]})

    assert get_names(Catalogue(table).search("milk", 10)) == ["Milk", "Whole milk", "Oat milk"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("abc米 ", max_size=8), max_size=20), st.text("abc米 ", max_size=5))
def test_search_matches_reference_implementation(names, query):
    def is_match(name, words):
        suffixes = ["".join(name.split()[start:]) for start in range(len(name.split()))]
        has_prefixes = all(any(suffix.startswith(word) for suffix in suffixes) for word in words)
        return words and (has_prefixes or all(word in name for word in words))

    expected = [index for index, name in enumerate(names) if is_match(name, query.split())]

    assert sorted(NameIndex((name, "") for name in names).search(query, 20)) == expected


def build_catalogue(*names):
    return Catalogue(pd.DataFrame({"item": names}))


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("oeufs", "Œufs"),
        ("smor", "Smør"),
        ("maslo", "Masło"),
        ("strasse", "Straße"),
        ("kofe", "Кофе"),
        ("SMØR", "Smor"),
        ("米", "大米"),
    ],
)
def test_search_matches_transliterated_names(query, name):
    assert get_names(build_catalogue(name, "Milk").search(query, 5)) == [name]


def test_whole_word_matches_rank_above_prefix_matches():
    catalogue = build_catalogue(*(f"Milka {number}" for number in range(12)), "Fresh whole milk")

    assert get_names(catalogue.search("milk", 10))[0] == "Fresh whole milk"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("1l milk", ["Milk 1L", "Whole milk 1 l"]),
        ("milk 1 l", ["Milk 1L", "Whole milk 1 l"]),
        ("1.5l milk", ["Milk 1,5 l"]),
    ],
)
def test_search_ignores_spacing_of_units(query, expected):
    catalogue = build_catalogue("Milk 1,5 l", "Milk 2 l", "Whole milk 1 l", "Milk 1L")

    assert get_names(catalogue.search(query, len(expected))) == expected


def test_resolve_text_prefers_identical_spacing():
    catalogue = build_catalogue("Corn flakes", "Cornflakes")

    assert catalogue.resolve_text("corn flakes", "token").name == "Corn flakes"
    assert catalogue.resolve_text("cornflakes", "token").name == "Cornflakes"


@pytest.mark.parametrize(
    ("upc_e", "upc_a"),
    [
        ("04252614", "042100005264"),
        ("01234531", "012300000451"),
        ("01234543", "012340000053"),
        ("01234565", "012345000065"),
    ],
)
def test_upc_e_and_upc_a_match_with_any_zero_padding(upc_e, upc_a):
    assert expand_upc_e(upc_e) == upc_a
    for stored_code in (upc_e, upc_e[1:], upc_a, upc_a[1:]):
        catalogue = Catalogue(pd.DataFrame({"item": ["cola"], "ean": [stored_code]}))
        for query in (upc_e, upc_e[1:], upc_e[1:-1], upc_a, upc_a[1:], "0" + upc_a):
            assert (
                get_names(catalogue.search(query, 5))
                == [catalogue.resolve_text(query, "token").name]
                == ["cola"]
            )


def test_label_includes_brand_once():
    table = {"item": list("123"), "name": ["Original", "Pringles Paprika", "Jam"]}
    catalogue = Catalogue(pd.DataFrame(table | {"brand": ["Pringles,Kellogg's", "PRINGLES", "Ja"]}))

    assert [catalogue.find_product(item).label for item in "123"] == [
        "Pringles Original",
        "Pringles Paprika",
        "Ja Jam",
    ]
    assert catalogue.resolve_text("pringles original", "token").item == "1"


def test_open_food_facts_headers_are_detected(tmp_path, capsys):
    path = write_catalogue(
        tmp_path,
        "code\turl\tproduct_name\tgeneric_name\tbrands\tcategories\tcategories_en\n"
        "0036000291452\tx\tLait entier\tLait\tFerme\tLaitiers, Laits\tDairies,Milks\n"
        "96385074\tx\t\t\t\t\t\n",
    )

    assert read_catalogue(path).search("ferme lait", 5) == [
        Product("0036000291452", "Lait entier", "Milks", "Ferme Lait entier")
    ]
    assert "row 3" in capsys.readouterr().err


def test_numeric_excel_barcodes_are_matched(tmp_path):
    pd.read_csv(CATALOGUE_PATH).to_excel(tmp_path / "products.xlsx", index=False)

    catalogue = read_catalogue(tmp_path / "products.xlsx")

    assert {name: catalogue.search(code, 1)[0].name for name, code in EAN.items()} == {
        name: name for name in EAN
    }


def test_brand_suffix_disambiguates_duplicate_names(tmp_path):
    rows = "sku,name,brand,category\n1,Milk,Hof,Dairy\n2,Milk,Ferme,DAIRY\n3,Butter,Hof,dairy\n"
    catalogue = read_catalogue(write_catalogue(tmp_path, rows))

    assert [product.label for product in catalogue.search("milk", 5)] == ["Milk (Hof)", "Milk (Ferme)"]
    assert catalogue.resolve_text("butter", "token") == Product("3", "Butter", "Dairy", "Hof Butter")
    assert catalogue.resolve_text("milk", "token").item.startswith("text:")


def test_read_catalogue_accepts_explicit_encoding(tmp_path):
    (tmp_path / "products.csv").write_text("sku,name\n1,Masło\n", "cp1250")

    assert get_names(read_catalogue(tmp_path / "products.csv", encoding="cp1250").search("maslo", 1)) == [
        "Masło"
    ]


def test_item_can_have_multiple_barcodes(tmp_path):
    catalogue = read_catalogue(
        write_catalogue(tmp_path, "sku,ean,name\n7,96385074,Gum\n7,036000291452,Gum\n")
    )

    assert catalogue.search("96385074", 5) == catalogue.search("036000291452", 5) == [("7", "Gum", "", "Gum")]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("name,category\nGum,Sweets\n", "ean=HEADER"),
        ("ean,x\n1,y\n", "name=HEADER"),
        ("ean,name\n", "no products"),
        ("ean,name\n4.00638E+12,Pen\n4.00638E+12,Ink\n", "row 2"),
    ],
)
def test_invalid_catalogue_raises_input_error(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_catalogue(write_catalogue(tmp_path, text))
