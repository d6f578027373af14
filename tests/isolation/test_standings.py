"""Evidence that comes late or out of order."""

from datetime import timedelta

import pytest
from django.utils import timezone

from audit.actions import audited_transaction, record
from isolation.actions import runs
from isolation.actions.releases import observe_release
from isolation.actions.routes import accept_evidence, grant_exception, settle
from isolation.models import Trigger
from isolation.probes.findings import Check, Finding, Method, Outcome
from portal.recovery.steps.servers import ROUTES_CLOSED
from tests.cast import SETUP


@pytest.fixture
def model(cast):
    return cast.server.served_models.get(name="chat")


def begun():
    run = runs.queue_run(Trigger.MANUAL, actor=SETUP)
    runs.begin_run(run)
    return run


def open_after(run, model, outcome, **basis):
    finding = Finding(Check.CACHE_SEPARATION, outcome, "Measured", method=Method.CACHED_TOKENS)
    accept_evidence(run, {(model, "chat"): [finding]}, basis, actor=SETUP)
    return model.open_routes


def test_a_pass_from_a_run_that_began_before_the_failure_does_not_reopen_the_route(model):
    slow = begun()
    assert open_after(begun(), model, Outcome.FAILED) == []
    assert open_after(slow, model, Outcome.PASSED) == []
    assert open_after(begun(), model, Outcome.PASSED) == ["chat"]


def test_a_pass_from_a_restored_backup_does_not_reopen_a_route_that_was_closed_since(model):
    assert open_after(begun(), model, Outcome.PASSED) == ["chat"]
    audited_transaction(record)(SETUP, ROUTES_CLOSED, model, after={"routes": ["chat"]})
    settle(model, reason="Anything")
    assert model.open_routes == []
    assert open_after(begun(), model, Outcome.INCONCLUSIVE) == []
    assert open_after(begun(), model, Outcome.PASSED) == ["chat"]


def test_a_route_list_that_arrives_late_holds_no_route_for_a_review(model):
    observe_release(model.server, {}, actor=SETUP)
    observe_release(model.server, {"POST /v1/chat/completions": ["messages"]}, actor=SETUP)
    assert model.server.releases.get().surface
    assert open_after(begun(), model, Outcome.PASSED) == ["chat"]


def test_an_exception_does_not_carry_over_to_another_version(model, cast):
    assert open_after(begun(), model, Outcome.INCONCLUSIVE, vllm_version="0.31.0") == []
    tomorrow = timezone.now() + timedelta(days=1)
    grant_exception(model.standings.get(), actor=cast.security, reason="Public data", expires_at=tomorrow)
    assert open_after(begun(), model, Outcome.INCONCLUSIVE, vllm_version="0.31.0") == ["chat"]
    assert open_after(begun(), model, Outcome.INCONCLUSIVE, vllm_version="0.32.0") == []


def test_a_run_is_compared_with_the_one_named_or_the_name_is_refused(cast):
    run, other, api = begun(), begun(), cast.api(cast.auditor)
    path = f"/api/v1/checks/{run.pk}/comparison/"
    assert api.get(path, {"with": other.pk}).json() == {"comparisons": [{"against": str(other.pk), "differences": []}]}
    refusal = api.get(path, {"with": "nonesuch"})
    assert (refusal.status_code, list(refusal.json())) == (404, ["detail"])
