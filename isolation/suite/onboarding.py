"""The gate between `verifying` and `live`."""

from collections.abc import Sequence

from django.db.models import Q
from django.utils import timezone

from gateway.vault import VaultError
from isolation.actions import runs
from isolation.actions.routes import ACTOR
from isolation.models import CheckRun, Result, TenantSchedule
from isolation.probes.findings import UNSETTLED, Check, Finding, Outcome
from isolation.queries.routes import basis_of, is_too_old_to_share, standings, usable_standings
from isolation.suite.dedication import shares_a_cache
from isolation.suite.session import Subject, unanswered
from isolation.suite.tenants import GATING, as_served, check_tenants, reported_salt, with_models
from tenants.actions.lifecycle import clear_tenant
from tenants.models import Isolation, Server, Status, Tenant
from tenants.queries.approvals import in_good_standing
from tenants.queries.duties import vacant_duties
from tenants.rollout.queries import Fleet

#: More than this wait for the next run, so that the first of a large import go live early.
MAX_AT_ONCE = 100


def ready_tenants() -> list[Tenant]:
    """The verifying tenants that a run could clear now. Each of the others is told what it waits for."""
    due = Q(check_schedule=None) | Q(check_schedule__retry_at__lte=timezone.now())
    waiting = Tenant.objects.filter(due, status=Status.VERIFYING, cleared_at=None).order_by("status_since")
    if not (candidates := list(with_models(in_good_standing(waiting))[:MAX_AT_ONCE])) or vacant_duties():
        return []
    fleet = Fleet.now()
    servers = _servers_of(candidates)
    usable = {s.model_id for server in servers for s in usable_standings(server, basis_of(server, fleet))}
    checked = set(standings().filter(model__server__in=servers).values_list("model__server", flat=True))
    ready = []
    for tenant in candidates:
        if not (tenant.salt and tenant.salt.path and fleet.rollout(tenant.config_version, tenant.salt.path).confirmed):
            continue
        models = tenant.allowlist.all()
        if models and not any(model.pk in usable for model in models):
            _defer(tenant, _why_no_route(tenant, checked))
        else:
            ready.append(tenant)
    return ready


def verify(run: CheckRun, tenants: Sequence[Tenant]) -> None:
    """Check these tenants, and clear those of them that are waiting for it and pass."""
    try:
        _check(run, tenants)
    except Exception:
        for tenant in tenants:
            _defer(tenant, "The check failed with an unexpected error, and will be retried.")
        raise
    for tenant in tenants:
        if obstacle := _obstacle(run, tenant):
            _defer(tenant, obstacle)
        else:
            clear_tenant(tenant, actor=ACTOR, reason=f"It passed {run}.")
            TenantSchedule.objects.filter(tenant=tenant).delete()


def _check(run: CheckRun, tenants: Sequence[Tenant]) -> None:
    wanted = [tenant.pk for tenant in (*tenants, *_partners(tenants))]
    everyone = as_served(Tenant.objects.filter(pk__in=wanted))
    for tenant in everyone:
        if not tenant.allowlist.all():
            summary = "The allowlist is empty, so the tenant reaches no cache."
            nothing = Finding(Check.TENANT_SEPARATION, Outcome.NOT_APPLICABLE, summary)
            runs.store(run, [nothing, reported_salt(tenant, Fleet.now())], tenant=tenant)
    for server in _servers_of([tenant for tenant in everyone if tenant in tenants]):
        runs.note_server(run, server)
        try:
            subject = Subject.of(run, server)
        except VaultError as error:
            runs.store(run, [unanswered(Check.DENIED_ROUTES, error)], server=server)
            continue
        check_tenants(subject, everyone, with_denied_routes=True)


def _obstacle(run: CheckRun, tenant: Tenant) -> str:
    """In words for the tenant's own people."""
    own = list(run.results.filter(tenant=tenant, kind__in=GATING))
    servers = Server.objects.filter(served_models__tenants=tenant)
    denials = run.results.filter(kind=Check.DENIED_ROUTES, server__in=servers)
    if unsettled := next((result for result in own if result.outcome in UNSETTLED), None):
        return _described(unsettled, unsettled.summary)
    if unsettled := denials.filter(outcome__in=UNSETTLED).first():
        return _described(unsettled, "An operator must see to the gateways.")
    if any(shares_a_cache(server) for server in servers.filter(isolation=Isolation.DEDICATED)):
        return "Its dedicated server shares a cache with another. An operator must separate them."
    if not own:
        return "No route of its models is open."
    if any(result.server_id and not denials.filter(server=result.server_id).exists() for result in own):
        return "The gateways' denied routes could not be checked."
    return ""


def _described(result: Result, detail: str) -> str:
    outcome = "failed" if result.outcome == Outcome.FAILED else "was inconclusive"
    return f"The check of {result.get_kind_display()} {outcome}. {detail}"


def _why_no_route(tenant: Tenant, checked: set[int]) -> str:
    models = tenant.allowlist.all()
    if any(is_too_old_to_share(model.server) for model in models):
        return "Its server's vLLM is older than 0.9.0, and cannot be shared."
    if any(model.server_id not in checked or model.open_routes for model in models):
        return "Waiting for the checks of its models' routes."
    return "No route of its models has passed the checks. See its Isolation tab."


def _defer(tenant: Tenant, note: str) -> None:
    """It is tried again after a pause, or as soon as the routes of one of its models change."""
    if Tenant.objects.filter(pk=tenant.pk, cleared_at=None).update(verification_note=note):
        retries = TenantSchedule.objects.filter(tenant=tenant).values_list("retries", flat=True).first() or 0
        pause = {"retry_at": runs.next_retry_at(retries), "retries": retries + 1}
        TenantSchedule.objects.update_or_create(tenant=tenant, defaults=pause)


def _partners(tenants: Sequence[Tenant]) -> list[Tenant]:
    """One tenant of each group that is joined, for the newcomer to share with."""
    served = Tenant.objects.filter(status=Status.LIVE).exclude(pk__in=[tenant.pk for tenant in tenants])
    found = (
        served.filter(salt=tenant.salt, allowlist__in=tenant.allowlist.all()).first()
        for tenant in tenants
        if tenant.group_id
    )
    return [partner for partner in found if partner]


def _servers_of(tenants: Sequence[Tenant]) -> list[Server]:
    return list({model.server: None for tenant in tenants for model in tenant.allowlist.all()})
