import secrets
import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import audited_action, record
from audit.actors import Actor, only_saltern
from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway import contract
from isolation.load.judging import Recommendation
from isolation.load.planning import room_in, usable_models
from isolation.models import CheckRun, LoadTest, Workload
from tenants.models import ServedModel, Server
from tenants.permissions import can_administer
from tenants.rollout.publishing import publish_probes
from tenants.rollout.queries import published

Status = CheckRun.Status

USUAL_SECONDS, MAX_SECONDS = 120, 300
MAX_ENTERED = 10
#: Gateways refuse its keys after this, even if the worker dies and the portal never comes back.
LIFETIME = timedelta(minutes=45)


@audited_action(can_administer)
def request_load_test(
    *,
    actor: Actor,
    server: Server,
    reason: str,
    seconds: int = USUAL_SECONDS,
    factor: Decimal = Decimal(1),
    workloads: Sequence[dict[str, Any]] = (),
) -> LoadTest:
    """Queue a load test. Each of `workloads` takes the place of the usage of the tenant that it names, or adds one."""
    server.refresh_from_db()
    if server.retired_at:
        raise Conflict(f"{server} is retired.")
    if not (models := usable_models(server)):
        raise Conflict(f"{server} offers no model on a route that takes text, so there is nothing to send to.")
    if server.load_tests.filter(status=Status.RUNNING).exists():
        raise Conflict(f"{server} already has a load test under way. Wait for it, or stop it.")
    _check_entered(workloads, models)
    asked = {"server": server, "seconds": seconds, "factor": factor, "entered": [dict(entry) for entry in workloads]}
    test = LoadTest.objects.create(requested_by=actor.actor_name, reason=reason, **asked)
    record(actor, "load_test.requested", test, after=asked, reason=reason)
    return test


@audited_action(can_administer, urgent=True, reload=True)
def stop_load_test(test: LoadTest, *, actor: Actor) -> None:
    """Gateways lose its keys at once, so it ends even if its worker is not listening. What was measured stays."""
    if not test.is_running:
        raise Conflict("That load test has already ended.")
    _end(test, Status.INCONCLUSIVE, f"{actor.actor_name} stopped it.")
    _withdraw_keys(test, record(actor, "load_test.stopped", test, after={"status": test.status}))


@audited_action(only_saltern, reload=True)
def start_load_test(test: LoadTest, workloads: Sequence[Workload], *, actor: Actor) -> tuple[int, list[str]] | None:
    """Publish a probe tenant for each workload. Gives the config version and their keys, or None if it was stopped."""
    if not test.is_running:
        return None
    server, expires_at = test.server, timezone.now() + LIFETIME
    test.vllm_version, test.simulated, test.capacity = server.version, server.simulated, server.capacity
    opened = {url for model in usable_models(server) for url, routes in model.clearances.items() if routes}
    test.endpoints = len(opened.intersection(server.urls) or server.urls)
    test.save()
    for workload in workloads:
        workload.pk = None  # An urgent action may have had this one rolled back.
    Workload.objects.bulk_create(workloads)
    keys = [contract.KEY_PREFIX + secrets.token_hex(32) for _ in workloads]
    tenants = [_probe_tenant(*pair, expires_at.timestamp()) for pair in zip(workloads, keys, strict=True)]
    after = {"expires_at": expires_at, "keys": [tenant.keys[0].id for tenant in tenants]}
    change = record(actor, "load_test.started", test, after=after)
    publish_probes(change, {tenant.slug: tenant for tenant in tenants})
    return change.number, keys


@audited_action(only_saltern, reload=True)
def finish_load_test(
    test: LoadTest,
    *,
    actor: Actor,
    judged: Sequence[Workload] = (),
    recommendations: Sequence[Recommendation] = (),
    cut_short: str = "",
) -> None:
    """`cut_short` says why something was not measured. Such a test can fail, but not pass."""
    if not test.is_running:
        return
    Workload.objects.bulk_update(judged, ["verdict", "summary"])
    verdicts = Counter(str(workload.verdict) for workload in judged)
    unclear = cut_short or verdicts[Workload.Verdict.UNCLEAR] or not judged
    status = Status.FAILED if verdicts[Workload.Verdict.MISSED] else Status.INCONCLUSIVE if unclear else Status.PASSED
    test.recommendations = msgspec.to_builtins(list(recommendations))
    _end(test, status, cut_short)
    after = {
        "status": test.status,
        "verdicts": dict(verdicts),
        "recommendations": [recommendation.title for recommendation in recommendations],
        "vllm_version": test.vllm_version,
        "simulated": test.simulated,
    }
    _withdraw_keys(test, record(actor, "load_test.finished", test, after=after, reason=cut_short))


def _check_entered(entries: Sequence[dict[str, Any]], models: list[ServedModel]) -> None:
    if repeated := [name for name, count in Counter(entry["name"] for entry in entries).items() if count > 1]:
        raise ValidationError({"workloads": f"{repeated[0]} is entered twice."})
    for entry in entries:
        candidates = [model for model in models if entry.get("model") in (None, "", model.name)]
        if not candidates:
            offered = ", ".join(model.name for model in models)
            raise ValidationError({"workloads": f"The model for {entry['name']} must be one of: {offered}."})
        length = entry["prompt_tokens"] + entry["output_tokens"]
        if length > (room := max(room_in(model) or length for model in candidates)):
            problem = f"The prompt and output of {entry['name']} come to {length:,} tokens, and at most {room:,} fit."
            raise ValidationError({"workloads": problem})


def _end(test: LoadTest, status: str, note: str) -> None:
    test.status, test.note, test.step, test.finished_at = status, note, "", timezone.now()
    test.save(update_fields=["status", "note", "step", "finished_at", "recommendations"])


def _withdraw_keys(test: LoadTest, change: ChangeRecord) -> None:
    entries = published("tenant").filter(name__startswith=test.slug_prefix)
    publish_probes(change, dict.fromkeys(entries.values_list("name", flat=True)))


def _probe_tenant(workload: Workload, secret: str, expires_at: float) -> contract.Tenant:
    """It queues with the tenant's weight, and has a cache of its own: the `key` scope derives one from the salt."""
    test, key_id, limits = workload.test, str(uuid.uuid4()), contract.Limits(concurrency=workload.concurrency)
    key = contract.Key(key_id, contract.digest_of(secret), key_id, expires_at, limits=limits, probe=True)
    return contract.Tenant(
        slug=f"{test.slug_prefix}{workload.pk}",
        state="verifying",
        scope="key",
        salt=contract.Salt(test.salt_path),
        models={workload.model: test.server.name},
        limits=contract.Limits(),
        keys=[key],
        weight=workload.weight,
    )
