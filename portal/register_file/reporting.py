"""A plan as the API reports it: what applies at once, what waits for whom, and where the register has drifted."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from django.conf import settings

from portal.register_file.document import Document
from portal.register_file.planning import RegisterPlan
from tenants.imports.planning import MAX_PROBLEMS, Step
from tenants.models import Signature, Status, Tenant
from tenants.models.register import ENDED
from tenants.queries.approvals import standing_signatures

Capacity = Signature.Capacity


@dataclass
class Change:
    kind: str
    name: str
    outcome: str
    at_once: dict[str, Any] = field(default_factory=dict)
    waiting: dict[str, Any] = field(default_factory=dict)
    withdrawn: dict[str, Any] = field(default_factory=dict)
    waits_for: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def report(document: Document, plan: RegisterPlan, *, dry_run: bool) -> dict[str, Any]:
    if plan.faults:
        detail = f"Nothing was changed. {_place(plan.faults[0].path)}{plan.faults[0].message}"
        return msgspec.to_builtins({"detail": detail, "dry_run": dry_run, "errors": plan.faults[:MAX_PROBLEMS]})
    changes = [*_tenant_changes(plan), *_other_changes(plan)]
    for change in changes:
        change.drift += plan.drift.get((change.kind, change.name), [])
    found = {
        "detail": _summary(plan, dry_run),
        "dry_run": dry_run,
        "errors": [],
        "has_changes": plan.writes,
        **{outcome: plan.counts[outcome] for outcome in ("created", "changed", "unchanged")},
        "changes": changes,
        "missing": list(_missing(document, plan)),
        "batch_url": f"{settings.PORTAL_URL}{plan.filed.get_absolute_url()}" if plan.filed else None,
        "digest": plan.digest,
    }
    return msgspec.to_builtins(found)


def _place(path: tuple[str | int, ...]) -> str:
    return f"{'.'.join(map(str, path))}: " if path else ""


def _summary(plan: RegisterPlan, dry_run: bool) -> str:
    if not plan.writes:
        return "Nothing to change."
    counts = [
        (plan.counts["created"], "tenant", "requested"),
        (plan.counts["changed"], "tenant", "changed"),
        (len(plan.offboard), "tenant", "ended"),
        (len(plan.schedules), "schedule", "changed"),
        (len(plan.prices), "model", "repriced"),
    ]
    parts = ", ".join(f"{count:,} {noun}{'s' * (count > 1)} {verb}" for count, noun, verb in counts if count)
    return f"{'Plan' if dry_run else 'Applied'}: {parts}."


def _tenant_changes(plan: RegisterPlan) -> Iterator[Change]:
    """Also those that it leaves alone, if they wait or do not serve."""
    signed = defaultdict(set)
    for slug, *line in standing_signatures().values_list("request__tenant__slug", "capacity", "partner__slug"):
        signed[slug].add(tuple(line))
    for step in plan.steps:
        change = Change("tenant", step.slug, step.outcome, step.at_once, step.waiting, notes=list(step.notes))
        if step.needs_signatures:
            given = set() if step.writes else signed[step.slug]
            change.waits_for = [who for line, who in _signers(step, plan) if line not in given]
            change.notes += [] if change.waits_for else ["It is signed, and applies once its models pass their checks."]
        if (tenant := step.tenant) and tenant.waiting and step.is_approved:
            asked = tenant.terms.changes_to(tenant.waiting)
            if not step.writes:
                change.waiting = asked
            elif dropped := asked.get("after", {}).keys() - step.waiting.get("after", {}).keys():
                change.withdrawn = {name: getattr(tenant.waiting, name) for name in sorted(dropped)}
        if tenant and tenant.status in ENDED:
            change.drift.append(f"It is {tenant.status}, and cannot come back. Remove it from the file.")
        elif tenant and tenant.status == Status.SUSPENDED:
            change.notes.append("It is suspended, and a file does not resume it.")
        if step.writes or change.waits_for or change.drift or change.notes:
            yield change


def _signers(step: Step, plan: RegisterPlan) -> Iterator[tuple[tuple[str, str | None], str]]:
    """What `approvals.lines` gives once the request exists, without its queries for each tenant."""
    wanted = step.tenant.waiting if step.tenant and step.tenant.waiting and not step.writes else step.wanted
    current = step.tenant.terms if step.tenant and step.is_approved else None
    yield (Capacity.OWNER, None), wanted.owner
    yield (Capacity.SECURITY, None), "a security owner"
    if current and current.owner != wanted.owner and current.owner not in plan.facts.unfit_owners:
        yield (Capacity.HANDOVER, None), f"{current.owner}, to hand it over"
    if wanted.group and not (current and current.group == wanted.group):
        for partner in sorted(plan.facts.members(wanted.group).keys() - {step.slug}):
            yield (Capacity.PARTNER, partner), f"the owner of {partner}, to share its cache"


def _other_changes(plan: RegisterPlan) -> Iterator[Change]:
    for step in plan.schedules:
        outcome = "removed" if not step.after else "changed" if step.before else "created"
        yield Change("schedule", step.slug, outcome, step.changes)
    for price in plan.prices:
        yield Change("price", price.model.reference, "changed", {"before": price.before, "after": price.after})
    for slug, status in plan.offboard.items():
        fate = "Its request is withdrawn" if status == Status.PENDING else "Its keys are revoked, its salt destroyed"
        yield Change("tenant", slug, "ended", notes=[f"{fate}, and its slug is never used again."])


def _missing(document: Document, plan: RegisterPlan) -> Iterator[dict[str, str]]:
    listed = {*(step.slug for step in plan.steps), *plan.offboard}
    present = Tenant.objects.exclude(status__in=ENDED).values_list("slug", "status") if document.lists_tenants else []
    yield from ({"kind": "tenant", "name": slug, "status": status} for slug, status in present if slug not in listed)
    yield from ({"kind": "schedule", "name": slug, "status": "in force"} for slug in plan.unlisted_schedules)
