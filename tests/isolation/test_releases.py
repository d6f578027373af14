import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from isolation import tasks
from isolation.actions.releases import sign_release
from isolation.models import Release, ServerSchedule
from isolation.models.releases import CHECKLIST
from isolation.queries.board import panels
from isolation.queries.runs import against_baselines, compare
from notices.models import Notice
from tenants.actions.servers import change_server
from tenants.rollout.queries import Fleet
from tests.cast import SETUP
from tests.isolation.bench import open_routes
from tests.polling import wait_for


def state():
    return panels(Fleet.now())[0].state


def test_an_unannounced_upgrade_is_noticed_rechecked_and_held_until_it_is_signed(bench):
    simulator = bench.serve(("chat", "messages"), version="0.13.0", missing_routes={"/v1/messages", "/tokenize"})
    baseline = bench.work()
    assert (state(), open_routes(), Release.objects.get().state) == ("current", {"chat"}, "first")

    simulator.faults.version, simulator.faults.missing_routes = "0.32.0", {"/invocations"}
    simulator.faults.extra_fields = {"/v1/chat/completions": ["novel"]}
    bench.discover()
    assert (state(), open_routes()) == ("stale", set())
    rerun = bench.work()
    assert (rerun.status, rerun.change.action, state()) == ("passed", "server.discovered", "current")
    assert rerun.get_absolute_url() in bench.cast.browser(bench.cast.auditor).get("/changes/?by=all").text
    (comparison,) = against_baselines(rerun)
    assert comparison.against == baseline
    assert ("messages", "not_applicable", "passed") in {(d.route, d.before, d.after) for d in comparison.differences}

    review = Release.objects.get(state="open")
    assert review.added_routes == ["POST /tokenize", "POST /v1/messages"]
    assert (review.removed_routes, review.added_fields) == (
        ["POST /invocations"],
        {"POST /v1/chat/completions": ["novel"]},
    )
    assert Notice.objects.get(topic="isolation.release_review").deliveries.get().person == bench.cast.security
    assert open_routes() == {"chat"}
    change_server(bench.cast.server, actor=SETUP, reason="Wanted", extra_fields=["novel"])
    tasks.plan_checks()
    assert open_routes() == set()

    with pytest.raises(ValidationError, match="Missing: defaults, caching"):
        sign_release(review, actor=bench.cast.security, confirmed=["authentication"])
    sign_release(review, actor=bench.cast.security, confirmed=CHECKLIST)
    assert open_routes() == {"chat", "messages"}


def test_a_rollback_closes_what_the_older_release_leaks_and_one_before_salts_closes_all(bench):
    simulator = bench.serve(("chat", "messages"))
    bench.work()
    simulator.faults.version, simulator.faults.salt_ignored_on = "0.13.0", {"/v1/messages"}
    bench.discover()
    assert (bench.work().status, open_routes()) == ("failed", {"chat"})

    simulator.faults.version = "0.8.5.post1"
    bench.discover()
    tasks.plan_checks()
    assert open_routes() == set()
    assert bench.work().results.get(outcome="failed").kind == "server_version"

    simulator.faults.version, simulator.faults.salt_ignored_on = "0.32.0", set()
    bench.discover()
    assert (bench.work().status, open_routes()) == ("passed", {"chat", "messages"})
    assert [release.state for release in Release.objects.all()] == ["superseded", "superseded", "first"]


def test_a_new_route_list_a_new_gateway_policy_and_the_schedule_each_bring_a_run(bench):
    simulator = bench.serve()
    bench.work()
    simulator.faults.extra_routes = {"POST /v1/novel"}
    tasks.watch_servers()
    run = bench.work()
    assert run.change.action == "release.seen"
    assert "/v1/novel" in run.results.get(kind="denied_routes").evidence["paths"]

    bench.gateway.replica._policy = "fence-9/hmac-sha256-2"
    wait_for(lambda: state() == "stale", "the replica to report its policy")
    run = bench.work()
    assert (run.change.action, run.gateway_policy, state()) == ("evidence.stale", "fence-9/hmac-sha256-2", "current")

    ServerSchedule.objects.update(due_at=timezone.now())
    assert bench.work().trigger == "schedule"


def test_a_staging_server_is_compared_with_production(bench):
    bench.serve()
    production = bench.work()
    bench.register(bench.simulator(version="0.33.0", salt_ignored_on={"/v1/chat/completions"}).url, name="staging")
    differences = compare(bench.work(), production).differences
    assert ("cache_separation", "chat", "passed", "failed") in {
        (d.check, d.route, d.before, d.after) for d in differences
    }
    assert open_routes("pool") == {"chat"}


def test_a_run_gives_way_to_another_when_the_gateways_are_upgraded_during_it(bench, monkeypatch):
    bench.serve()
    with monkeypatch.context() as upgrade:
        upgrade.setattr("isolation.suite.routes.BASIS_SECONDS", 0)
        upgrade.setattr("isolation.suite.routes.policies_of", lambda fleet: ["fence-99"])
        run = bench.check()
    assert (run.status, "release changed" in run.note) == ("inconclusive", True)
    assert bench.work().status == "passed"
