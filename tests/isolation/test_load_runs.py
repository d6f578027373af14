"""Load tests through a real gateway, to the simulator."""

import pytest

from audit.models import ChangeRecord
from audit.vault import vault
from gateway import series
from gateway.contract import ROUTES
from isolation import tasks
from isolation.actions.load_tests import request_load_test, start_load_test, stop_load_test
from isolation.actions.routes import ACTOR
from isolation.load import runner, sending
from isolation.models import LoadTest, Standing
from isolation.suite.session import await_replicas
from tests.isolation.load import used, workload
from tests.polling import wait_for

BUSY = {"name": "busy", "rpm": 1200, "prompt_tokens": 40, "output_tokens": 5}


@pytest.fixture
def simulator(bench, monkeypatch):
    monkeypatch.setattr("isolation.models.load_tests.TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(runner, "WATCH_SECONDS", 0.05)
    return bench.serve()


def run(bench, seconds=1, workloads=(BUSY,)):
    asked = {"server": bench.cast.server, "seconds": seconds, "workloads": workloads, "reason": "Growth"}
    test = request_load_test(actor=bench.cast.operator, **asked)
    tasks.run_load_tests()
    return LoadTest.objects.get(pk=test.pk)


def once_sending(monkeypatch, act):
    """Call `act(test)` from the worker's watch, just before all start to send together."""
    watch, done = runner.Run._watch, []

    def watched(self):
        if not done and LoadTest.objects.filter(step__contains="together").exists():
            done.append(act(self.test))
        watch(self)

    monkeypatch.setattr(runner.Run, "_watch", watched)


def nothing_is_left(bench, test):
    has_keys = any(tenant.slug.startswith(test.slug_prefix) for tenant in bench.cast.config().tenants)
    return not has_keys and not vault().holds(test.salt_path)


def test_each_tenant_is_measured_together_and_alone_with_its_own_cache_and_is_not_billed(bench, simulator):
    bench.provision("alpha", latency_objective_ms=60_000)
    used("alpha", 1200 * 60, 200, 7, cached=128, model="sim-chat")
    api = bench.cast.api(bench.cast.security)
    asked = {"server": "pool", "seconds": 1, "reason": "Growth", "workloads": [BUSY]}
    url = f"/api/v1/load-tests/{api.post('/api/v1/load-tests/', asked).json()['id']}/"
    tasks.run_load_tests()

    result = api.get(url).json()
    alpha, busy = result["workloads"]
    assert (result["status"], alpha["verdict"], busy["verdict"]) == ("passed", "met", "served"), result
    assert alpha["together"]["requests"] == busy["together"]["requests"] == 20
    assert 200 <= alpha["together"]["prompt_tokens"] < 220
    assert alpha["together"]["first_token_p95"] > 0 < alpha["together"]["tokens_a_second"]
    sent = [request.body for request in simulator.requests if request.body and request.body.get("ignore_eos")]
    assert {body["max_tokens"] for body in sent} == {1, 5, 7}
    assert len(sent) == 44 + alpha["alone"]["requests"] + busy["alone"]["requests"]
    assert len({body["cache_salt"] for body in sent}) == 2
    assert simulator.usage.cached_tokens >= 20 * 112
    assert not [s for s in bench.gateway.samples() if s.name == series.PROMPT_TOKENS and s.value]
    assert nothing_is_left(bench, LoadTest.objects.get())


@pytest.mark.parametrize(("in_force", "status"), [(None, "inconclusive"), (1, "passed")])
def test_a_limit_that_was_only_tried_is_recommended_and_gives_no_pass(bench, simulator, monkeypatch, in_force, status):
    def release_after_a_refusal(reply, sender, sample):
        note_refusal(reply, sender, sample)
        simulator.paused = False

    note_refusal = sending._note_refusal
    monkeypatch.setattr(sending, "_note_refusal", release_after_a_refusal)
    once_sending(monkeypatch, lambda test: setattr(simulator, "paused", True))
    bench.provision("busy", concurrency=in_force)
    test = run(bench, workloads=[BUSY | {"concurrency": 1}])
    assert (test.status, "not held to the limit" in test.note) == (status, not in_force)
    assert [advice["kind"] for advice in test.recommendations] == ["none" if in_force else "limit"]
    assert "none was late or failed. Its own limit refused" in test.workloads.get().summary


def test_a_server_that_fails_under_load_fails_the_test_and_is_spared_the_rest(bench, simulator, monkeypatch):
    monkeypatch.setattr(sending, "MAX_FAILURES", 3)
    once_sending(monkeypatch, lambda test: setattr(simulator.faults, "fail_mid_stream", True))
    test = run(bench, seconds=300)
    assert (test.status, test.recommendations[0]["kind"]) == ("failed", "errors")
    assert "to spare the server" in test.note


def test_open_requests_are_bounded_and_those_that_get_no_token_time_out(bench, simulator, monkeypatch):
    def hang(test):
        simulator.paused = True
        monkeypatch.setattr("isolation.models.load_tests.TIMEOUT_SECONDS", 0.5)

    monkeypatch.setattr(sending, "MAX_OPEN_BYTES", 1)
    monkeypatch.setattr(sending.Sender, "arrivals", lambda self, seconds: [0, 0])
    once_sending(monkeypatch, hang)
    test = run(bench)
    assert (test.status, test.workloads.get().together.errors) == ("failed", {"no token in time": 1})
    assert "open at once" in test.note


def test_a_tenant_is_measured_alone_only_once_the_server_answers_again(bench, simulator, monkeypatch):
    def hang(test):
        simulator.paused = True
        monkeypatch.setattr("isolation.models.load_tests.TIMEOUT_SECONDS", 0.2)
        monkeypatch.setattr(sending, "REPLY_SECONDS", 0.2)

    once_sending(monkeypatch, hang)
    test = run(bench, workloads=[BUSY | {"name": name, "rpm": 60} for name in ("one", "two")])
    assert (test.status, [each.alone for each in test.workloads.all()]) == ("failed", [None, None])
    assert "stopped answering" in test.note


def test_a_server_that_does_not_answer_gets_no_load(bench, simulator):
    simulator.faults.fail_with_status = 400
    test = run(bench)
    assert (test.status, test.recommendations) == ("inconclusive", [])
    assert "No load was sent" in test.note
    assert nothing_is_left(bench, test)


def test_checks_go_on_beside_it_and_stopping_withdraws_its_keys_at_once(bench, simulator, monkeypatch):
    def check_and_stop(test):
        tasks.run_load_tests()  # A doubled message must not take the test for abandoned.
        assert bench.work().finished_at
        bench.probe_lightly()
        stop_load_test(LoadTest.objects.get(status="running"), actor=bench.cast.security)
        assert not [tenant for tenant in bench.cast.config().tenants if tenant.slug.startswith(test.slug_prefix)]

    once_sending(monkeypatch, check_and_stop)
    test = run(bench, seconds=300)
    assert (test.status, test.note) == ("inconclusive", "security@saltern.test stopped it.")
    assert not ChangeRecord.objects.filter(action="load_test.finished").exists()
    assert nothing_is_left(bench, test)

    once_sending(monkeypatch, lambda test: Standing.objects.update(missed_probes=2))
    assert "light probes could no longer confirm" in run(bench, seconds=300).note


def test_stopping_closes_the_requests_that_are_open(bench, simulator, monkeypatch):
    def stop_once_open(self):
        if simulator.paused and simulator.jobs and self._row.exists():
            stop_load_test(LoadTest.objects.get(), actor=bench.cast.operator)
        watch(self)

    once_sending(monkeypatch, lambda test: setattr(simulator, "paused", True))
    watch = runner.Run._watch
    monkeypatch.setattr(runner.Run, "_watch", stop_once_open)
    assert run(bench, seconds=300).status == "inconclusive"
    wait_for(lambda: not simulator.jobs, "the server to drop them")


def test_the_next_worker_ends_the_test_of_one_that_died(bench, simulator, monkeypatch):
    def die(test):
        raise SystemExit

    once_sending(monkeypatch, die)
    with pytest.raises(SystemExit):
        run(bench)
    assert not nothing_is_left(bench, LoadTest.objects.get())

    tasks.run_load_tests()
    test = LoadTest.objects.get()
    assert (test.status, test.note) == ("inconclusive", tasks.ABANDONED)
    assert nothing_is_left(bench, test)


def test_every_route_can_be_loaded(bench):
    bench.serve(routes=list(ROUTES), models=("sim-chat", "sim-embed"))
    server, models = bench.cast.server, dict.fromkeys(("embeddings", "rerank", "score"), "sim-embed")
    test = LoadTest.objects.create(server=server, seconds=1)
    loads = [workload(route, 1, test=test, route=route, model=models.get(route, "sim-chat")) for route in ROUTES]
    for each in loads:
        each.prompt_tokens, each.output_tokens, each.objective_ms = 30, 3, 60_000
    version, keys = start_load_test(test, loads, actor=ACTOR)
    await_replicas(version)

    senders = [sending.Sender(each, key, "") for each, key in zip(loads, keys, strict=True)]
    phase = sending.Phase(senders, [bench.gateway.url], 0)
    phase.run()
    found = {
        each.route: (s.error, bool(s.first), s.tokens > 1) for each, (s,) in zip(loads, phase.samples, strict=True)
    }
    assert found == dict.fromkeys(ROUTES, ("", True, True))


def test_a_load_that_is_nobodys_gives_no_pass(bench, simulator):
    test = run(bench, workloads=())
    assert (test.status, test.recommendations, "only assumed" in test.note) == ("inconclusive", [], True)
