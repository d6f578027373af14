"""Freezes, withdrawn statements, void signatures, self-service, and the list of all else, from Vault's journal."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

from django.db.models import F
from django.utils import timezone

from audit.actions import record
from audit.actors import Actor
from evidence.actions.statements import withdraw_statement
from evidence.models import Statement
from portal.recovery.evidence import VAULT, Evidence
from portal.recovery.facts import Known
from portal.recovery.outcomes import remedy_for
from portal.recovery.steps import Loss, Step
from portal.recovery.steps.moves import Moves
from rotation.actions.schedules import save_freeze
from rotation.models import Freeze
from tenants.actions.self_service import change_self_service
from tenants.actions.voiding import void_all_signatures
from tenants.models import Person, Server, Tenant, TenantRequest
from tenants.queries import approvals, policy
from web.templatetags.display import plain, words
from web.times import stamp


def freezes(evidence: Evidence) -> Iterator[Step]:
    known = evidence.of("freeze")
    on_record = {str(pk) for pk in Freeze.objects.filter(pk__in=known).values_list("pk", flat=True)}
    for pk, fact in sorted(known.items()):
        values = fact.values
        if pk in on_record or values.get("lifted"):
            continue
        starts_at, ends_at = (datetime.fromisoformat(values[name]) for name in ("starts_at", "ends_at"))
        tenant = Tenant.objects.filter(slug=values["tenant"]).first()
        if ends_at > timezone.now() and (tenant or not values["tenant"]):
            freeze = Freeze(id=pk, name=values["name"], tenant=tenant, starts_at=starts_at, ends_at=ends_at)
            change = f"Add it again, until {stamp(ends_at)}"
            yield Step("Freeze", freeze.name, change, VAULT, partial(save_freeze, freeze), values["tenant"])


def statements(evidence: Evidence) -> Iterator[Step]:
    """By name, because the statement that was withdrawn may have been a renewal of the one in the backup."""
    known = evidence.of("statement")
    standing = Statement.objects.filter(ending="", signed_at__lt=evidence.noticed_at).select_related("server")
    for statement in standing if known else ():
        if str(statement) in known:
            yield Step("Statement", str(statement), "Withdraw", VAULT, partial(withdraw_statement, statement))


def signatures(evidence: Evidence) -> Iterator[Step]:
    """A request that was edited or turned down is open again, and must not be one signature from taking effect."""
    from_backup = approvals.standing_signatures().filter(signed_at__lt=evidence.noticed_at)
    for person in Person.objects.filter(pk__in=evidence.of("signer"), signatures__in=from_backup).distinct():
        yield Step("Person", person.email, "Void their open signatures", VAULT, partial(void_all_signatures, person))
    signed = approvals.open_requests().filter(tenant__slug__in=evidence.of("request"), signatures__in=from_backup)
    for request in signed.distinct():
        slug = request.tenant.slug
        yield Step("Request", slug, "Void its signatures", VAULT, partial(_void, request), slug)


def self_service(evidence: Evidence) -> Iterator[Step]:
    turned_off = any(not fact.values["enabled"] for fact in evidence.of("selfservicepolicy").values())
    if turned_off and policy.self_service().enabled:
        yield Step("Policy", "Self-service", "Turn off", VAULT, partial(change_self_service, enabled=False))


def listed(evidence: Evidence, moves: Moves) -> Iterator[Loss]:
    """All but what was undone again, or is part of a tenant, server, applied change or move with its own line."""
    changes = [fact.values for _, fact in sorted(evidence.of("listed").items())]
    slugs = Tenant.objects.filter(slug__in={change["tenant"] for change in changes}).values_list("slug", flat=True)
    tenants, servers = {"", *slugs}, set(Server.objects.values_list("name", flat=True))
    applied = {slug for slug, fact in evidence.of("latest_request").items() if fact.values["applied"]}
    replaced = {old for moved in moves.values() for old in moved}
    for change in changes:
        kind, later = change["kind"], evidence.of(change["kind"]).get(change["id"], Known()).values
        undone = later.get("revoked_at") or later.get("removed_at")
        covered = (
            change["tenant"] not in tenants
            or (kind == "server" and change["subject"] not in servers)
            or (kind == "tenantrequest" and change["tenant"] in applied)
            or (kind == "modelreplacement" and not replaced.isdisjoint(change["subject"].split()))
        )
        if not undone and not covered and (remedy := remedy_for(change["action"])):
            label = words(change["action"].partition(".")[0]).capitalize()
            yield Loss(label, change["subject"], remedy + _settings(change.get("values", {})), change["tenant"])


def _settings(values: dict[str, Any]) -> str:
    given = [f"{words(name)}: {plain(value)}" for name, value in values.items() if value not in (None, "", [])]
    return f" It had {'; '.join(given)}." if given else ""


def _void(request: TenantRequest, *, actor: Actor, reason: str) -> None:
    Tenant.objects.filter(pk=request.tenant_id).update(revision=F("revision") + 1)
    record(actor, "request.signatures_voided", request, reason=reason)
