"""The rules by which replies become verdicts, without any server."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isolation.inspection import predates_salts, read_surface
from isolation.models import Standing
from isolation.probes import reach, timing
from isolation.probes.client import Reply, Sender, Target
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import Gauge
from isolation.weighing import weigh

KINDS = {
    "pass": (Outcome.PASSED, Method.CACHED_TOKENS),
    "failure": (Outcome.FAILED, Method.CACHED_TOKENS),
    "noise": (Outcome.INCONCLUSIVE, Method.TIMING),
    "outage": (Outcome.INCONCLUSIVE, Method.UNANSWERED),
    "unserved": (Outcome.NOT_APPLICABLE, Method.UNSERVED),
}


def reply(body=b"", seconds=0.0):
    return Reply(200, "", seconds, body, "")


@given(st.lists(st.tuples(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=2), st.sampled_from("ab"))))
def test_only_a_pass_at_every_url_opens_a_route_and_nothing_else_lifts_a_failure(history):
    standing = Standing()
    for kinds, version in history:
        was_proven, had_failed = standing.proven, standing.failed_at
        findings = [Finding(Check.CACHE_SEPARATION, KINDS[kind][0], kind, method=KINDS[kind][1]) for kind in kinds]
        earlier_basis = standing.basis
        weigh(standing, findings, {"version": version})
        if set(kinds) == {"pass"}:
            assert (standing.proven, standing.failed_at) == (True, None)
        elif "failure" in kinds or had_failed:
            assert (standing.proven, standing.may_be_excepted) == (False, False)
        elif "outage" in kinds:
            assert standing.proven == was_proven
        elif set(kinds) <= {"pass", "noise"}:
            assert standing.proven == (was_proven and earlier_basis == {"version": version})
        else:
            assert standing.proven <= was_proven


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("noise", [0.01, 0.05, 1])
@pytest.mark.slow
def test_timing_is_never_wrong_under_drifting_load(shared, noise):
    chance = random.Random(noise)

    def rounds():
        while True:
            load = chance.expovariate(1 / noise)
            hit, miss = (
                lambda cost=cost, load=load: reply(seconds=cost + load * chance.random()) for cost in (0, 0.04)
            )
            yield timing.Round(cold=miss, control=hit, probe=hit if shared else miss)

    verdicts = {timing.measure(rounds())[0] for _ in range(8)}
    assert verdicts == {shared} if noise < 0.05 else verdicts <= {shared, None}


def test_a_probe_that_sometimes_hits_is_not_called_a_miss():
    cold, control = [100 + n / 10 for n in range(80)], [10 + n / 10 for n in range(80)]
    assert timing.judge(cold, control, cold[:45] + control[:35], 1e-4).hit is None


@pytest.mark.parametrize(("cached", "hit"), [(0, False), (512, False), (544, True)])
def test_a_cached_chat_template_is_no_hit(cached, hit):
    class Server:
        def ask(self, *_):
            return reply(b'{"usage":{"prompt_tokens":556,"prompt_tokens_details":{"cached_tokens":%d}}}' % cached)

    gauge = Gauge(Server(), Target("chat", "chat"), block=16, context=4096, counters=None)
    assert gauge.read(Sender("", ""), gauge.prompt()).hit is hit


@pytest.mark.parametrize(
    ("version", "too_old"),
    [
        *[("0.8.5.post1", True), ("0.32.0, 0.8.0", True), ("0.9.0", False), ("0.10.1+cpu", False)],
        *[("dev", False), ("", False), ("0.1.dev7+gabc", False), ("0.1.17", False)],
    ],
)
def test_versions_are_compared_as_numbers(version, too_old):
    assert predates_salts(version) is too_old


WORDS = "paths components schemas post requestBody content application/json schema anyOf $ref properties /a".split()  # noqa: SIM905
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
)


@given(JSON, JSON)
def test_any_schema_can_be_read_even_one_that_refers_to_itself(schema, other):
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/schema"}}}}
    schemas = {"schema": {"anyOf": [{"$ref": "schema"}, schema], "properties": {"model": {}}}}
    document = {"paths": {"/a": {"post": {"requestBody": body}}, "/b": other}, "components": {"schemas": schemas}}
    assert "model" in read_surface(document)["POST /a"]


@given(st.lists(st.text("/.@:?#{}a \\\n", max_size=12)))
def test_a_listed_path_cannot_send_a_probe_anywhere_else(paths):
    for path in reach.paths_to_deny(f"GET {path}" for path in paths):
        assert path.startswith("/")
        assert not any(part in path for part in ("//", "/.", "@", "?", "#", "\\", " ", "\n"))
