import csv
import io
from decimal import Decimal
from fractions import Fraction
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenants.actions.requests import change_tenant
from tenants.actions.servers import change_server
from tenants.usage.months import Month
from tenants.usage.statements import split, statement_for
from tests.tenants.usage.batches import report, spending


def charge(cast, server, amount):
    change_server(server, actor=cast.operator, reason="Its rent", monthly_cost=Decimal(amount))


def lines(cast, month=None):
    found = statement_for(cast.auditor, month or Month.now(), fixed_costs=True)
    return [(line.funder, line.tenant, line.kind, str(line.amount)) for line in found.lines]


@given(st.integers(0, 10**12), st.lists(st.integers(1, 10**15), min_size=1, max_size=30))
def test_parts_add_up_to_the_cent_and_each_is_within_a_cent_of_its_share(cents, weights):
    amount = Decimal(cents) / 100
    parts = list(split(amount, {str(name): weight for name, weight in enumerate(weights)}).values())
    assert sum(parts) == amount
    for part, weight in zip(parts, weights, strict=True):
        assert abs(Fraction(part) * 100 - Fraction(cents * weight, sum(weights))) < 1


def test_shared_cost_is_split_by_tokens_and_a_dedicated_server_has_its_own_line(cast):
    for slug, funder in (("a", "Sales"), ("b", "Sales"), ("c", "Legal")):
        cast.tenant(slug, funder=funder)
    box, spare = cast.add_server("box", "dedicated", ["private"]), cast.add_server("spare", models=["unused"])
    cast.tenant("d", funder="Legal", isolation="dedicated", models=["private"])
    charge(cast, cast.server, 100), charge(cast, box, 700), charge(cast, spare, 5)
    report(spending("a", "1.005"), spending("b", "2"), spending("c", "0.004"))
    assert lines(cast) == [
        ("Legal", "c", "usage", "0.00"),
        ("Legal", "c", "shared_server", "33.33"),
        ("Legal", "d", "dedicated_server", "700.00"),
        ("Sales", "a", "usage", "1.01"),
        ("Sales", "a", "shared_server", "33.34"),
        ("Sales", "b", "usage", "2.00"),
        ("Sales", "b", "shared_server", "33.33"),
        ("", "", "unallocated", "5.00"),
    ]
    found = cast.api(cast.auditor).get("/api/v1/statement/", {"fixed_costs": "1"}).json()
    assert (found["total"], found["by_funder"]) == ("808.01", {"Legal": "733.33", "Sales": "69.68", "": "5.00"})
    assert "808.01" in cast.browser(cast.auditor).get("/statement/?fixed_costs=1").text


def test_later_changes_leave_a_past_statement_as_it_was(cast):
    tenant, month = cast.tenant(funder="Sales"), Month.now()
    charge(cast, cast.server, 100)
    report(spending("alpha", "1"))
    before = lines(cast)
    with patch("django.utils.timezone.now", return_value=month.end):
        for amount, funder in ((200, "Legal"), (300, "Finance")):
            charge(cast, cast.server, amount)
            change_tenant(tenant, actor=cast.operator, reason="Moved", funder=funder)
        tenant.refresh_from_db()
        assert (tenant.funder, lines(cast, month)) == ("Finance", before)


def test_usage_of_a_tenant_that_the_register_lacks_is_still_on_the_statement(cast):
    report(spending("lost", "3"))
    assert lines(cast) == [("", "lost", "usage", "3.00")]


@pytest.mark.parametrize("path", ["/api/v1/statement/", "/api/v1/statement/csv/", "/statement/", "/statement/csv/"])
def test_owner_is_refused_the_split_which_would_show_the_whole_servers_use(cast, path):
    client = cast.api(cast.owner) if "api" in path else cast.browser(cast.owner)
    assert [client.get(path, query).status_code for query in ({}, {"fixed_costs": "1"})] == [200, 403]


def test_csv_keeps_text_as_text_and_small_costs_in_plain_digits(cast):
    cast.tenant(name="=1+1", funder='@Sales, "north"')
    report(spending("alpha", "0.000001", prompt_tokens=1))
    text = b"".join(cast.browser(cast.owner).get("/statement/csv/").streaming_content).decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["name"], row["funder"]) == ("'=1+1", '\'@Sales, "north"')
    assert (row["cost"], row["amount"], row["token_share"]) == ("0.000000000001", "0.00", "")
