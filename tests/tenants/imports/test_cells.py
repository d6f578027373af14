from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenants.imports.cells import BadCell, read, write
from tenants.imports.sheets import Number
from tenants.terms import Terms


@pytest.mark.parametrize(
    ("field", "cell", "value"),
    [
        *[("tpm", text, 10_000) for text in ("10,000", "10k", " 10 K ", "10\u202f000", "1E+04", "10000.0", "10k/min")],
        ("tpm", "1.5M", 1_500_000),
        ("tpm", "1,5k", 1_500),
        ("tpm", "1.000.000", 1_000_000),
        ("tpm", "1,00,000", 100_000),
        ("rpm", "Unlimited", None),
        ("budget", "$1,234.50", Decimal("1234.50")),
        ("budget", "1.234,50 €", Decimal("1234.50")),
        ("budget", "9.995E+01", Decimal("99.95")),
        ("budget", "0", Decimal(0)),
        ("latency_objective_ms", "1.5 s", 1_500),
        ("sensitivity", " CONFIDENTIAL\u00a0", "confidential"),
        ("cache_scope", "Per key", "key"),
        ("owner", "Lab, Head of <Owner@Saltern.test>", "owner@saltern.test"),
        ("members", "b@saltern.test a@saltern.test;\nB@saltern.test", ("a@saltern.test", "b@saltern.test")),
        ("data_classes", 'logs; "names, addresses"', ("logs", "names, addresses")),
        ("funder", Number(Decimal(420), digits=5), "00420"),
        ("name", "\u200bGenomics \n lab", "Genomics lab"),
    ],
)
def test_a_cell_is_read_as_it_was_meant(field, cell, value):
    assert read(field, cell) == value


@pytest.mark.parametrize(
    ("field", "cell", "message"),
    [
        ("tpm", "10.000", "could mean 10000 or 10"),
        ("budget", "1.234", "could mean 1234 or 1.234"),
        ("tpm", "1,500k", "could mean"),
        ("rpm", "0", "“none allowed” or “no limit”"),
        ("rpm", "-1", "negative"),
        ("rpm", "2.5", "whole number"),
        ("rpm", "1,00,0", "not a number"),
        ("rpm", "60-100", "not a number"),
        ("rpm", "n/a", "not a number"),
        ("rpm", "10/s", "not a number"),
        ("rpm", "9e99", "too large"),
        ("latency_objective_ms", "2m", "not a number"),
        ("budget", "0.125", "two decimal places"),
        ("budget", "$ -", "no amount"),
        ("sensitivity", "high", "not one of: public, internal"),
        ("owner", "a@saltern.test; b@saltern.test", "one owner"),
        ("name", "#NAME?", "shows the error"),
        ("name", "a\x00b", "control character"),
        ("funder", Number(Decimal("1.23456789012345E+17")), "15 digits"),
    ],
)
def test_a_doubtful_cell_gets_a_message_and_no_guess(field, cell, message):
    with pytest.raises(BadCell, match=message):
        read(field, cell)


@given(st.integers(1, 2_000_000_000), st.sampled_from(["", ",", " ", "\u00a0", "'", "_"]))
def test_thousands_separators_never_change_a_number(number, mark):
    assert read("tpm", f"{number:,}".replace(",", mark)) == number


@given(st.decimals(0, 10**9, places=2), st.sampled_from([",.", ".,", " ,", "'."]))
def test_money_is_read_with_either_decimal_mark(amount, marks):
    assert read("budget", f"{amount:,}".translate(str.maketrans(",.", marks))) == amount


@settings(max_examples=300)
@given(st.sampled_from(Terms.__struct_fields__), st.text() | st.text("019.,' -+ekm$\";|<@>\n\r", max_size=12))
def test_any_text_is_refused_or_read_as_a_value_that_can_be_written_again(field, text):
    with suppress(BadCell):
        value = read(field, text)
        written = "" if value is None else str(write(value))
        try:
            assert read(field, written) == value
        except BadCell as error:
            pytest.fail(f"{written!r} was written, but is refused: {error}")
