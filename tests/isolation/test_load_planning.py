"""What a load test will send, how it is asked for, and where its result shows."""

from datetime import timedelta

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from evidence.actions.statements import sign_statement
from isolation.load import planning
from isolation.models import LoadTest
from tenants.actions import replacements
from tenants.models import Server, Tenant
from tests.cast import SETUP
from tests.isolation.load import finished_test, used

ENTRY = {"name": "next", "rpm": 60, "prompt_tokens": 100, "output_tokens": 10}


def planned(cast, **fields):
    return {each.name: each for each in planning.plan(LoadTest(server=cast.server, seconds=60, **fields))}


def figures(each):
    return each.source, each.rpm, each.prompt_tokens, each.cached_tokens, each.output_tokens


def test_a_tenant_sends_as_in_its_busiest_hour_on_this_server_times_the_factor(cast):
    cast.tenant(models=["chat@pool", "large@pool"], latency_objective_ms=800, weight=3, concurrency=7)
    used("alpha", 200, 1000, 50, cached=400, model="large")
    used("alpha", 400, 1000, 50, cached=400, model="large", key=1)
    used("alpha", 60, 10, 10, hours_ago=3)
    used("alpha", 9000, 1000, 50, hours_ago=8 * 24)
    used("alpha", 9000, 1000, 50, server="elsewhere")

    (alpha,) = planned(cast, factor=2).values()
    assert figures(alpha) == ("ledger", 20, 1000, 400, 50)
    assert (alpha.model, alpha.route, alpha.objective_ms, alpha.weight, alpha.concurrency) == (
        "large",
        "chat",
        800,
        3,
        7,
    )


def test_no_tenant_sends_more_than_its_limits_or_the_context_allow(cast):
    cast.tenant("few", rpm=5), cast.tenant("short", tpm=3000), cast.tenant("long")
    used("few", 600, 900, 100), used("short", 600, 900, 100), used("long", 60, 9000, 1000)
    found = planned(cast)
    assert [(found[name].rpm, found[name].limited) for name in ("few", "short", "long")] == [(5, 1), (3, 1), (1, 0)]
    assert found["long"].prompt_tokens + found["long"].output_tokens < 8192


def test_new_tenants_are_assumed_or_entered_and_idle_ones_left_out(cast):
    assert list(planned(cast)) == ["A new tenant"]
    cast.tenant("recent"), cast.tenant("idle"), cast.request("pending", latency_objective_ms=300)
    Tenant.objects.filter(slug="idle").update(live_at=timezone.now() - timedelta(days=30))

    found = planned(cast, entered=[ENTRY | {"objective_ms": 900}, ENTRY | {"name": "pending", "objective_ms": None}])
    assert {name: (each.source, each.objective_ms, bool(each.tenant)) for name, each in found.items()} == {
        "recent": ("assumed", None, True),
        "pending": ("entered", 300, True),
        "next": ("entered", 900, False),
    }


def test_the_smallest_tenants_are_combined_and_keep_their_load_and_strictest_objective(cast, monkeypatch):
    monkeypatch.setattr(planning, "MAX_WORKLOADS", 1)
    for slug, requests, prompt, objective_ms in (("big", 6000, 900, 50), ("a", 60, 100, 700), ("b", 180, 500, 300)):
        cast.tenant(slug, latency_objective_ms=objective_ms)
        used(slug, requests, prompt, 10)
    rest = planned(cast)["2 other tenants"]
    assert (*figures(rest), rest.objective_ms) == ("combined", 4, 400, 0, 10, 300)


def test_a_plan_over_the_bound_says_which_factor_fits(cast):
    with pytest.raises(planning.LoadLimitExceeded, match=r"12,000 requests .* factor below 2\."):
        planned(cast, factor=4, entered=[ENTRY | {"rpm": 3000}])


def test_bad_requests_are_refused_with_their_cause(cast):
    api, asked = cast.api(cast.operator), {"server": cast.server.name, "seconds": 5, "reason": "Growth"}
    for wrong, cause in (
        ({"seconds": 301}, "less than or equal to 300"),
        ({"factor": 0}, "greater than or equal to 0.01"),
        ({"server": "nonesuch"}, "No server has that name"),
        ({"workloads": [ENTRY, ENTRY]}, "next is entered twice"),
        ({"workloads": [ENTRY | {"model": "other"}]}, "must be one of: chat, large"),
        ({"workloads": [ENTRY | {"prompt_tokens": 9000}]}, "9,010 tokens, and at most 7,372 fit"),
        ({"workloads": [ENTRY | {"rps": 1}]}, "Unknown field"),
    ):
        reply = api.post("/api/v1/load-tests/", asked | wrong)
        assert (reply.status_code, cause in reply.text) == (400, True), reply.text
    assert api.post("/api/v1/load-tests/", asked).json()["status"] == "running"
    assert api.post("/api/v1/load-tests/", asked).status_code == 409
    assert LoadTest.objects.count() == 1


def test_a_server_that_takes_only_audio_is_refused(cast):
    Server.objects.filter(pk=cast.server.pk).update(routes=["transcriptions"])
    reply = cast.api(cast.operator).post("/api/v1/load-tests/", {"server": "pool", "reason": "Growth"})
    assert (reply.status_code, "takes text" in reply.text) == (409, True)


def test_an_entered_limit_is_tried_in_place_of_the_tenants_own(cast):
    cast.tenant("tried", concurrency=9), cast.tenant("kept", concurrency=9)
    found = planned(cast, entered=[ENTRY | {"name": "tried", "concurrency": 2}, ENTRY | {"name": "kept"}])
    assert {name: each.concurrency for name, each in found.items()} == {"tried": 2, "kept": 9}


def test_the_form_takes_entered_tenants_names_who_is_affected_and_can_be_run_again(cast):
    cast.tenant()
    browser, form = cast.browser(cast.security), {"server": "pool", "seconds": 30, "factor": "1.5", "reason": "Growth"}
    assert "On pool: alpha." in browser.get("/load-tests/new/?server=pool&like=junk").text
    assert "Correct the entered tenants" in browser.post("/load-tests/new/", form | {"w3-name": "next"}).text

    browser.post("/load-tests/new/", form | {f"w3-{name}": value for name, value in ENTRY.items()})
    test = LoadTest.objects.get()
    assert test.entered == [ENTRY | {"objective_ms": None, "concurrency": None, "model": ""}]
    assert 'name="w0-name" value="next"' in browser.get(f"/load-tests/new/?like={test.pk}").text


def test_the_statement_links_to_the_latest_test(cast):
    browser, server = cast.browser(cast.security), cast.server
    assert "No load test has been run here" in browser.get("/statements/").text
    test = finished_test(server, "passed")
    sign_statement(actor=cast.security, kind="load_test", server=server, note="See the test.")
    for path in ("/statements/", "/statements/sign/load_test/pool/"):
        assert test.get_absolute_url() in browser.get(path).text


def test_a_successor_is_tested_with_the_load_that_moves_to_it_before_and_after(cast):
    cast.tenant(models=["chat@pool", "large@pool"]), cast.tenant("stays", models=["large@pool"])
    used("alpha", 600, 1000, 50), used("alpha", 60, 10, 10, model="large"), used("stays", 600, 10, 10, model="large")
    new = cast.add_server("new", models=["other", "next"], urls=["http://127.0.0.1:10"])
    old, successor = cast.server.served_models.get(name="chat"), new.served_models.get(name="next")

    def load_of(server):
        return {each.name: (each.model, each.rpm) for each in planning.plan(LoadTest(server=server, seconds=60))}

    replacement = replacements.request_replacement(old, actor=cast.operator, successor=successor, reason="Go")
    assert load_of(new) == {"alpha": ("next", 10)}
    replacements.confirm_replacement(old, actor=cast.security, reason="Fine")
    replacements.complete_replacement(replacement, actor=SETUP)
    assert (load_of(new), load_of(cast.server)["alpha"]) == ({"alpha": ("next", 10)}, ("large", 1))


def test_a_signed_load_test_is_in_doubt_while_the_latest_one_has_failed(cast):
    signed = sign_statement(actor=cast.security, kind="load_test", server=cast.server, note="Fine")
    failed = finished_test(cast.server)
    assert signed.doubt == f"The later {failed} failed."
    finished_test(cast.server, status="passed")
    assert signed.doubt == ""


def test_choosing_a_server_in_the_form_names_its_tenants(cast, page_as):
    cast.tenant()
    page = page_as(cast.security)
    page.goto("/load-tests/new/")
    page.get_by_label("Server").select_option("pool")
    expect(page.locator("#warning")).to_contain_text("On pool: alpha.")
