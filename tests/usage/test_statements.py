import csv
import io
from decimal import Decimal
from fractions import Fraction
from operator import attrgetter
from unittest.mock import patch

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from hypothesis import given
from hypothesis import strategies as st

from tenants.actions.keys import issue_key
from tenants.actions.requests import change_tenant
from tenants.actions.servers import change_server
from tests.usage.batches import hour_of, report, spending
from usage import running_totals
from usage.months import Month
from usage.statements import split, statement_for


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_statement_by_key_splits_each_line_and_keeps_every_total(cast):
    tenant = cast.tenant(funder="Sales")
    cast.tenant("beta", owner=cast.outsider.email)
    first, second = (str(issue_key(tenant, actor=cast.owner, name=name)[0].pk) for name in ("=app", "batch"))
    charge(cast, cast.server, 100)
    report(*(spending("alpha", "1.004", key=key) for key in (first, second)), spending("beta", "0", key=first))
    report(spending("alpha", "0", key=second, model="free"))

    def read(viewer, **query):
        return cast.api(viewer).get("/api/v1/statement/", query).json()

    whole, by_key = read(cast.auditor, fixed_costs=1), read(cast.auditor, fixed_costs=1, by_key=1)
    assert (by_key["total"], by_key["by_funder"]) == (whole["total"], whole["by_funder"])
    assert [(line["key_name"], line["requests"]) for line in by_key["lines"] if line["kind"] == "usage"] == [
        ("=app", 1),
        ("batch", 2),
        ("", 1),
    ]
    assert sorted(line["amount"] for line in by_key["lines"][:2]) == ["1.00", "1.01"]
    assert [(line["token_share"], line["amount"]) for line in by_key["lines"][2:4]] == [(0.25, "25.00"), (0.5, "50.00")]
    assert {line["tenant"] for line in read(cast.owner, by_key=1)["lines"]} == {"alpha"}
    for viewer in (cast.auditor, cast.owner):
        assert all(text in cast.browser(viewer).get("/statement/?by_key=1").text for text in ("batch", "1.01", "2.01"))
    sheet = b"".join(cast.browser(cast.owner).get(reverse("usage:statement-csv"), {"by_key": 1}).streaming_content)
    rows = list(csv.DictReader(io.StringIO(sheet.decode("utf-8-sig"))))
    assert [(row["key"], row["key_name"]) for row in rows] == [(first, "'=app"), (second, "batch")]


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


def shown(cast, viewer, **query):
    """The page's total, and each funder's total and lines."""
    page = cast.browser(viewer).get("/statement/", query).context
    groups = [(funder, str(total), [line.name for line in rows]) for funder, total, rows in page["groups"]]
    return str(page["total"]), groups


@pytest.mark.slow
def test_staff_page_gives_the_whole_statements_figures_without_summing_the_month(cast):
    for slug, funder in (("a", "sales"), ("b", "sales"), ("c", "Tax")):
        cast.tenant(slug, name=slug.upper(), funder=funder)
    lost = [f"lost-{number:02}" for number in range(50)]
    for _ in range(2):
        report(*(spending(slug, "1.003") for slug in ("a", "b", "c", *lost)), spending("a", "0.002", server="box"))
    with CaptureQueriesContext(connection) as asked:
        pages = [shown(cast, cast.auditor, page=number) for number in (1, 2)]
        assert not [query for query in asked if "monthtotal" in query["sql"]]
    assert pages == [
        ("106.53", [("Tax", "2.01", ["C"]), ("sales", "4.02", ["A", "A", "B"]), ("", "100.50", lost[:46])]),
        ("106.53", [("", "100.50", lost[46:])]),
    ]
    assert pages == [shown(cast, cast.auditor, page=number, fixed_costs=1) for number in (1, 2)]
    assert shown(cast, cast.outsider) == ("0", [])


@pytest.mark.slow
def test_pages_with_fixed_costs_hold_the_whole_statements_lines_and_totals(cast):
    for slug, funder in (("a", "sales"), ("b", "Tax"), ("c", "")):
        cast.tenant(slug, name=slug.upper(), funder=funder)
    box, spare = cast.add_server("box", "dedicated", ["private"]), cast.add_server("spare", models=["unused"])
    cast.tenant("idle", funder="Legal", isolation="dedicated", models=["private"])
    charge(cast, cast.server, 100), charge(cast, box, 700), charge(cast, spare, 5)
    slugs = ["a", "b", "c", *(f"lost-{number:02}" for number in range(30))]
    report(*(spending(slug, "1", prompt_tokens=1000 + number % 4) for number, slug in enumerate(slugs)))
    whole = statement_for(cast.auditor, Month.now(), fixed_costs=True)

    pages = [cast.browser(cast.auditor).get("/statement/", {"fixed_costs": 1, "page": n}).context for n in (1, 2)]

    gist = attrgetter("funder", "name", "server", "kind", "amount")
    assert [gist(line) for page in pages for line in page["page"].rows] == list(map(gist, whole.lines))
    assert {funder: total for page in pages for funder, total, _ in page["groups"]} == whole.by_funder
    assert (pages[0]["total"], pages[0]["fixed"]) == (whole.total, 805)


def test_page_follows_a_new_funder_at_once_and_leaves_past_months(cast):
    tenant, past = cast.tenant(name="A", funder="Sales"), Month.now().previous
    report(spending("alpha", "1"), spending("alpha", "5", hour=hour_of(past.start)))
    change_tenant(tenant, actor=cast.operator, reason="Moved", funder="Legal")
    assert shown(cast, cast.auditor) == ("1.00", [("Legal", "1.00", ["A"])])
    report(spending("alpha", "2"))
    assert running_totals.are_current()
    assert shown(cast, cast.auditor) == ("3.00", [("Legal", "3.00", ["A"])])
    assert shown(cast, cast.auditor, month=str(past)) == ("5.00", [("Sales", "5.00", ["A"])])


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
