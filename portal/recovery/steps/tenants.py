"""Tenants that were narrowed, suspended or offboarded, and salts that were replaced."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.db.models import Q

from audit.actions import record
from audit.actors import Actor
from portal.recovery.evidence import Evidence
from portal.recovery.steps import Loss, Step, source_of
from portal.recovery.steps.moves import Moves
from tenants.actions import lifecycle, placing, requests, signing
from tenants.actions.people import person_named
from tenants.models import Status, Tenant
from tenants.models.register import APPROVED, ENDED
from tenants.queries.approvals import open_request
from tenants.queries.register import terms_of, with_terms
from tenants.rollout.publishing import publish
from tenants.terms import Terms, more_sensitive, narrowed
from web.templatetags.display import plain, words


def tenants(evidence: Evidence, moves: Moves | None = None) -> Iterator[Step | Loss]:
    known = evidence.of("tenant")
    on_record = {tenant.slug: tenant for tenant in with_terms(Tenant.objects.filter(slug__in=known))}
    for slug, fact in sorted(known.items()):
        tenant, status = on_record.get(slug), fact.values.get("status")
        step = partial(Step, "Tenant", slug, source=source_of(fact), tenant=slug)
        if tenant is None:
            if slug and status not in ENDED:
                yield Loss("Tenant", slug, "The backup lacks it, so its keys stop working. Request it again.")
        elif tenant.status == Status.PENDING:
            if status in ENDED:
                yield step("Reject", run=partial(signing.reject, tenant))
            elif status:
                yield Loss("Tenant", slug, "It was approved after the backup. Its request must be signed again.", slug)
        elif tenant.is_approved and status == Status.OFFBOARDED:
            yield step("Offboard", run=partial(lifecycle.offboard_tenant, tenant))
        elif tenant.is_approved:
            current = terms_of(tenant)
            values = _before_moving(fact.values, (moves or {}).get(slug, {}))
            theirs = _with(current, values)
            kept = narrowest(current, theirs)
            if changes := current.changes_to(kept):
                yield step(_describe(changes), run=partial(_narrow, tenant, values))
            if wider := kept.changes_to(theirs):
                fields = ", ".join(map(words, wider["after"]))
                yield Loss("Tenant", slug, f"Changed after the backup, and must be requested again: {fields}.", slug)
            if status == Status.SUSPENDED and (tenant.status != status or tenant.suspended_by_owner):
                yield step("Suspend", run=partial(lifecycle.suspend_tenant, tenant))
            elif status in APPROVED and status != Status.SUSPENDED == tenant.status:
                yield Loss(
                    "Tenant", slug, "It was resumed after the backup, and stays suspended until resumed again.", slug
                )


def salts(evidence: Evidence, *, every: bool) -> Iterator[Step]:
    """A salt that was replaced may have leaked or been destroyed, so the backup's must not be sent out again."""
    known = evidence.of("tenant")
    leaving = [slug for slug, fact in known.items() if fact.values.get("status") == Status.OFFBOARDED]
    changed = [slug for slug, fact in known.items() if fact.values.keys() & {"new_salt", "group"}]
    staying = Tenant.objects.filter(status__in=APPROVED).exclude(slug__in=leaving)
    stale = staying.filter(Q() if every else Q(slug__in=changed)).values("salt")
    for tenant in staying.filter(salt__in=stale):
        source = source_of(known.get(tenant.slug) if tenant.slug in changed else None)
        change = "Give a new salt; its cache starts cold"
        yield Step("Salt", tenant.slug, change, source, partial(_renew, tenant.salt_id), tenant.slug)


def narrowest(current: Terms, theirs: Terms) -> Terms:
    """Terms that allow no more than either. The owner is the later one: a former owner could issue keys."""
    return narrowed(current, theirs).with_values(
        owner=theirs.owner,
        user_source=theirs.user_source,  # The former one may have been given up because users could forge it.
        members=tuple(member for member in current.members if member in theirs.members),
        models=tuple(model for model in current.models if model in theirs.models),
    )


def _before_moving(values: dict[str, Any], moved: dict[str, str]) -> dict[str, Any]:
    """A replacement took no access away, so the old model stands for its successor until that is repeated."""
    return values | {"models": sorted({*values["models"], *moved} - {*moved.values()})} if moved else values


def _with(terms: Terms, values: dict[str, Any]) -> Terms:
    return msgspec.convert(terms.as_json() | values, Terms)


def _describe(changes: dict[str, Any]) -> str:
    before, after = changes["before"], changes["after"]
    return "Change " + "; ".join(f"{words(name)}: {plain(before[name])} → {plain(after[name])}" for name in after)


def _narrow(tenant: Tenant, values: dict[str, Any], *, actor: Actor, reason: str) -> None:
    tenant.refresh_from_db()
    current = terms_of(tenant)
    kept = narrowest(current, _with(current, values))
    if more_sensitive(kept, than=current):
        # This also reopens the review. Where the policy refuses it, the sensitivity is raised below all the same.
        with suppress(ValidationError):
            requests.change_tenant(tenant, actor=actor, reason=reason, sensitivity=kept.sensitivity)
        tenant.refresh_from_db()
        current = terms_of(tenant)
    if kept != current:
        # Voids the signatures on a waiting request, which were given beside the wider terms.
        tenant.revision += 1
        requests.enact(tenant, current, kept, "tenant.changed", actor=actor, reason=reason)
        if waiting := open_request(tenant):
            # It holds whole terms, so signing it would otherwise bring the wider ones back.
            terms = waiting.terms.with_values(**current.changes_to(kept)["after"])
            waiting.content = terms.as_json()
            waiting.approver = person_named(terms.owner, actor=actor)
            waiting.joining = waiting.joining if terms.group else None
            waiting.save()


def _renew(salt_id: int | None, *, actor: Actor, reason: str) -> None:
    """The new salt has no path yet, so gateways use random stand-ins until the worker has stored it."""
    if sharers := list(Tenant.objects.filter(salt=salt_id, status__in=APPROVED)):
        placing.new_salt(sharers)
        for tenant in sharers:
            publish(record(actor, "tenant.salt_withdrawn", tenant, reason=reason), tenants=[tenant])
