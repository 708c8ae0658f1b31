import math

import numpy as np
import pandas as pd
import pytest

from recbole_cdsr.ingest.amounts import amounts, is_lone_amount


def read(*texts):
    return amounts(pd.Series(texts, dtype="str")).tolist()


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("$1,299.50", 1299.5),
        ("1.299,50 €", 1299.5),
        ("1\u00a0299,50\u00a0€", 1299.5),
        ("1\u202f299,50 €", 1299.5),
        ("1\u2009299", 1299),
        ("CHF 1’299.50", 1299.5),
        ("Fr. 499.-", 499),
        ("Rs. 499", 499),
        ("Rs.1,29,900", 129900),
        ("S/.499", 499),
        ("12,-", 12),
        ("1.299.000 ₫", 1299000),
        ("１２９９円", 1299),
        ("１，２９９．５", 1299.5),
        ("$.99", 0.99),
        ("0,750 l", 0.75),
        ("20 m²", 20),
        ("−3 kg", -3),
        ("-$5", -5),
        ("1.5e3", 1500),
        ("1e3", 1000),
        ("-3 kg", -3),
        ("12,5", 12.5),
        ("1 299", 1299),
        ("1,299", 1299),
        ("1.299", 1.299),
    ],
)
def test_an_amount_as_people_write_it(text, number):
    assert read(text) == [number]
    assert is_lone_amount(text)


@pytest.mark.parametrize("text", ["", "free", "14.03.2024", "12.50 13.50", "1e999", "#DIV/0!", "Err:502"])
def test_what_is_no_number(text):
    assert math.isnan(*read(text))


def test_a_text_with_several_numbers_has_its_first():
    assert read("$10.50 - $20", "3 for 2") == [10.5, 3]
    assert not any(map(is_lone_amount, ["$10.50 - $20", "3 for 2", "2024-03-14", "Kettle 2", "free"]))


def test_the_decimal_mark_follows_the_others_in_the_unit():
    assert read("1.299 €", "12,50\u00a0€", "$1,299", "$1.299") == [1299, 12.5, 1299, 1.299]
    assert read("1,250", "0,750", "2.5", "3,5") == [1.25, 0.75, 2.5, 3.5]


@pytest.mark.parametrize("thousands, decimal", [(",", "."), (".", ","), ("\u202f", ","), ("’", "."), ("", ",")])
@pytest.mark.parametrize("form", ["{}", "${}", "{}\u00a0€", "kr. {}", "Rs.{}", "{} zł."])
def test_a_column_reads_back_in_any_spelling(thousands, decimal, form):
    random = np.random.default_rng(0)
    places = random.integers(0, 4, 200)
    plain = [f"{10**size:,.{count}f}" for size, count in zip(random.uniform(-1, 7, 200), places, strict=True)]
    marks = str.maketrans({",": thousands, ".": decimal})
    texts = [form.format(text.translate(marks)) for text in plain]
    assert read(*texts) == [float(text.replace(",", "")) for text in plain]
