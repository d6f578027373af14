from datetime import timedelta

from django.utils import timezone

from isolation.actions import releases, routes, runs
from isolation.models import Release, Standing
from isolation.models.releases import CHECKLIST
from isolation.probes.findings import Check, Finding, Outcome
from tests.access.rule import ADMINS, INSIDERS, REASON, STAFF, Rule, form, slug
from tests.cast import SETUP

SECURITY = {"security"}
UPLOAD = {"host": "laptop", "results": [{"check": "denied_routes", "url": "x", "outcome": "passed", "summary": "Yes"}]}
REVIEW = {"confirmed": list(CHECKLIST)}


def equip(world):
    server = world.add_server("checked", models=["checked"])
    world.check_run = run = runs.request_run(actor=SETUP, server=server)
    runs.note_server(run, server)
    unclear = [Finding(Check.CACHE_SEPARATION, Outcome.INCONCLUSIVE, "Too noisy")]
    routes.accept_evidence(run, {(server.served_models.get(), "chat"): unclear}, {}, actor=SETUP)
    runs.finish_run(run, actor=SETUP)
    world.standing = Standing.objects.get(model__server=server)
    world.route_exception = routes.grant_exception(world.standing, actor=SETUP, **expiring(world, None))
    releases.observe_release(server, {"GET /health": []}, actor=SETUP)
    releases.observe_release(server, {"GET /novel": []}, actor=SETUP)
    world.release = Release.objects.get(server=server, state="open")


def furnish(world, tenant):
    model = tenant.allowlist.first()
    finding = Finding(Check.TENANT_SEPARATION, Outcome.FAILED, f"A finding of {tenant.slug}")
    runs.store(world.check_run, [finding], tenant=tenant, server=model.server, model=model.name, route="chat")
    return {"check_result": tenant.check_results.get()}


def expiring(world, tenant):
    return {"expires_at": timezone.now() + timedelta(days=1), **REASON}


def the(name):
    return lambda world, tenant: [getattr(world, name).pk]


RULES = [
    Rule("GET", "isolation:board", STAFF),
    Rule("GET", "isolation:runs", STAFF),
    Rule("GET", "isolation:run", STAFF, the("check_run")),
    Rule("GET", "isolation:result", INSIDERS, lambda world, tenant: [world.of(tenant).check_result.pk]),
    Rule("GET", "isolation:tenant", INSIDERS, slug),
    Rule("GET", "isolation:releases", STAFF),
    Rule("GET", "isolation:release", STAFF, the("release")),
    Rule("POST", "isolation:release", SECURITY, the("release"), REVIEW),
    *form("isolation:start", ADMINS),
    *form("isolation:check-tenant", ADMINS, slug),
    *form("isolation:make-baseline", SECURITY, the("check_run")),
    *form("isolation:grant-exception", SECURITY, the("standing"), {"days": 90, **REASON}),
    *form("isolation:end-exception", SECURITY, the("route_exception")),
    Rule("GET", "api:check-list", STAFF),
    Rule("POST", "api:check-list", ADMINS),
    Rule("GET", "api:check-detail", STAFF, the("check_run")),
    Rule("GET", "api:check-results", STAFF, the("check_run")),
    Rule("GET", "api:check-comparison", STAFF, the("check_run")),
    Rule("POST", "api:check-baseline", SECURITY, the("check_run"), REASON),
    Rule("GET", "api:check-paths", STAFF),
    Rule("POST", "api:check-uploads", ADMINS, body=UPLOAD),
    Rule("GET", "api:tenant-checks", INSIDERS, slug),
    Rule("GET", "api:route-list", STAFF),
    Rule("GET", "api:route-detail", STAFF, the("standing")),
    Rule("POST", "api:route-exceptions", SECURITY, the("standing"), expiring),
    Rule("GET", "api:route-exception-list", STAFF),
    Rule("GET", "api:route-exception-detail", STAFF, the("route_exception")),
    Rule("POST", "api:route-exception-end", SECURITY, the("route_exception"), REASON),
    Rule("GET", "api:release-list", STAFF),
    Rule("GET", "api:release-detail", STAFF, the("release")),
    Rule("POST", "api:release-sign", SECURITY, the("release"), REVIEW),
]
