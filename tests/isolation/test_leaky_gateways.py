"""A real gateway with one of its guards taken out must fail the check of that guard."""

import msgspec
import pytest

from gateway.limits.meter import Meter
from gateway.policy import checking
from gateway.policy.register import Register
from gateway.sync.keyring import Keyring
from isolation.models import Result
from isolation.suite import gateways
from notices.models import Notice
from tests.isolation.bench import open_routes, outcomes
from tests.polling import wait_for


def one_salt_for_all(patch):
    patch.setattr(Keyring, "salt", lambda self, tenant: "the-same-for-everybody")


def heeding_the_clients_salt(patch):
    fence = checking.fence

    def heeding(caller, route, server, model, given, **options):
        call = fence(caller, route, server, model, given, **options)
        call.body["cache_salt"] = given.get("cache_salt", call.salt)
        return call

    patch.setattr(checking, "fence", heeding)


def relaying_errors_as_they_are(patch):
    patch.setattr("gateway.policy.replies.scrub", lambda text, *secrets: text)


def serving_any_model(patch):
    placement = Register.placement

    def anything(self, caller, name):
        tenant = msgspec.structs.replace(caller.tenant, models={name: "pool"})
        return placement(self, msgspec.structs.replace(caller, tenant=tenant), name)

    patch.setattr(Register, "placement", anything)


def forgetting_the_token_limit(patch, limit="tpm"):
    hold_to, without = Meter.hold_to, {limit: None}
    patch.setattr(Meter, "hold_to", lambda self, limits: hold_to(self, msgspec.structs.replace(limits, **without)))


def forgetting_the_concurrency_limit(patch):
    forgetting_the_token_limit(patch, "concurrency")


def never_rotating(patch):
    patch.setattr(Keyring, "salt", lambda self, tenant: f"made-from-the-slug-{tenant.slug}")


FAULTS = {
    one_salt_for_all: "cache_separation",
    heeding_the_clients_salt: "client_salt",
    relaying_errors_as_they_are: "salt_secrecy",
    serving_any_model: "model_allowlist",
    forgetting_the_token_limit: "limits",
    forgetting_the_concurrency_limit: "limits",
    never_rotating: "rotation",
}


@pytest.mark.parametrize(("fault", "check"), FAULTS.items(), ids=[fault.__name__ for fault in FAULTS])
def test_each_missing_guard_fails_its_own_check_and_no_other(bench, monkeypatch, fault, check):
    simulator = bench.serve(echo_salt=True)
    fault(monkeypatch)
    run = bench.work()
    assert run.status == "failed"
    assert {result.kind for result in run.results.filter(outcome="failed")} == {check}
    assert open_routes() == ({"chat"} if check == "rotation" else set())
    assert Notice.objects.filter(topic__startswith="isolation.").count() == 1
    stored = str(list(Result.objects.values()))
    assert not [r for r in simulator.requests if (r.body or {}).get("cache_salt", "none at all") in stored]


def test_an_address_that_leads_around_the_gateway_fails_without_a_control_route_being_run(bench, settings):
    simulator = bench.serve(extra_routes={"POST /v1/novel/{name}"})
    settings.GATEWAY_URLS = [bench.gateway.url, simulator.url]
    run = bench.work()
    assert outcomes(run, "denied_routes", by="url") == {bench.gateway.url: "passed", simulator.url: "failed"}
    methods = {(r.path, r.method) for r in simulator.requests if r.path in ("/pause", "/resume", "/v1/novel/probe")}
    assert methods == {("/pause", "OPTIONS"), ("/resume", "OPTIONS"), ("/v1/novel/probe", "OPTIONS")}
    (tenant,) = bench.provision("alpha")
    assert bench.verify(tenant) == ["verifying"]
    assert "denied routes failed" in tenant.verification_note


def test_a_gateway_that_is_down_denies_everything_and_proves_nothing(bench, settings):
    bench.serve()
    settings.GATEWAY_URLS = [bench.gateway.url, down := bench.rig.settings().listen.url]
    run = bench.work()
    assert outcomes(run, "denied_routes", by="url") == {bench.gateway.url: "passed", down: "inconclusive"}
    assert run.status == "inconclusive"


def test_a_replica_with_a_salt_of_its_own_is_found_out(bench, monkeypatch):
    second = bench.add_gateway()
    bench.serve()
    bench.work()
    (tenant,) = bench.provision("alpha")
    monkeypatch.setattr(second.replica._keyring, "salt", lambda tenant: f"a-stand-in-for-{tenant.slug}")
    assert bench.verify(tenant) == ["verifying"]
    assert tenant.check_results.get(kind="replica_salts").outcome == "inconclusive"


def test_a_replica_with_one_salt_for_all_lets_nobody_go_live(bench, monkeypatch):
    second = bench.add_gateway()
    bench.serve()
    bench.work()
    tenants = bench.provision("alpha", "beta")
    monkeypatch.setattr(second.replica._keyring, "salt", lambda tenant: "the-same-for-everybody")
    assert bench.verify(*tenants) == ["verifying", "verifying"]


def test_a_salt_that_stays_unread_fails_and_a_silent_replica_is_inconclusive(cast, monkeypatch, settings):
    monkeypatch.setattr(gateways, "SETTLING_SECONDS", 0)
    cast.tenant()
    cast.report(unread_salts=["salts/1"])
    assert gateways.replica_salts().outcome == "failed"
    cast.report()
    assert gateways.replica_salts().outcome == "passed"
    settings.REPLICA_SILENCE_SECONDS = -1
    assert gateways.replica_salts().outcome == "inconclusive"


@pytest.mark.slow
def test_scraping_is_judged_by_a_real_prometheus(simulated_vllm, start_prometheus, settings, monkeypatch):
    url = simulated_vllm.url
    settings.PROMETHEUS_URL = start_prometheus({"vllm": [url]}).url
    wait_for(lambda: gateways.scraping(url, has_metrics=True).outcome == "passed", "a scrape")
    assert gateways.scraping("http://127.0.0.1:1", has_metrics=True).outcome == "not_applicable"
    monkeypatch.setattr("isolation.suite.scraping.SETTLING_SECONDS", 0)
    simulated_vllm.faults.missing_routes = {"/metrics"}
    wait_for(lambda: gateways.scraping(url, has_metrics=True).outcome == "failed", "a scrape to fail")
