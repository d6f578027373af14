from rotation.models import OPEN, Rotation
from tenants.actions import keys, lifecycle, maintainers, policy, requests
from tenants.models import Maintainer, Tenant, TenantRequest
from tests.access.rule import ADMINS, INSIDERS, MANAGERS, REASON, SIGNED_IN, Rule, form, slug

OWNER = {"owner"}
TERMS = {"name": "New", "owner": "owner@saltern.test", "sensitivity": "public"}
FORM = {**TERMS, "isolation": "shared", "cache_scope": "tenant", **REASON}


def furnish(world, tenant):
    key, _ = keys.issue_key(tenant, actor=tenant.owner, name=f"key of {tenant.slug}")
    requests.change_tenant(tenant, actor=world.operator, rpm=200, reason=f"More for {tenant.slug}")
    return {"key": key}


def key(world, tenant):
    return [world.of(tenant).key.pk]


def seen(**fields):
    """A form that carries the tenant's present revision."""
    return lambda world, tenant: {"revision": Tenant.objects.get(pk=tenant.pk).revision, **REASON, **fields}


def suspend(world, tenant):
    lifecycle.suspend_tenant(Tenant.objects.get(pk=tenant.pk), actor=world.security, reason="For a while")


def ask_to_share(world, tenant):
    tenant = Tenant.objects.get(pk=tenant.pk)
    policy.create_group(actor=world.operator, name="team")
    requests.change_tenant(tenant, actor=world.operator, group="team", reason="To share")
    world.sign(tenant)
    world.request("joiner", group="team", owner="joiner@saltern.test")


def settle(world, tenant):
    Rotation.objects.filter(status__in=OPEN).update(status="superseded")


def joiner(world, tenant):
    asked = TenantRequest.objects.filter(tenant__slug="joiner").first()
    return [tenant.slug, asked.pk if asked else 0]


def name_maintainer(world, tenant):
    maintainers.name_maintainer(tenant, actor=world.owner, email="helper@saltern.test", **REASON)


def maintainer(world, tenant):
    return [Maintainer.objects.get(tenant=tenant, person__email="helper@saltern.test").pk]


def revisions(world, tenant):
    return {"requests": [{"tenant": tenant.slug, "revision": Tenant.objects.get(pk=tenant.pk).revision}], **REASON}


def ticks(world, tenant):
    return {"requests": [f"{tenant.slug}:{Tenant.objects.get(pk=tenant.pk).revision}"], **REASON}


ALPHA = {"tenants": ["alpha"], **REASON}
OWN = {"name": "Mine", "sensitivity": "public", "models": ["chat@pool"], **REASON}
HELPER = {"email": "helper@saltern.test", **REASON}

RULES = [
    Rule("GET", "tenants:catalogue", SIGNED_IN),
    Rule("GET", "api:catalogue", SIGNED_IN),
    *form("tenants:request-own", SIGNED_IN, body=OWN),
    Rule("POST", "api:request-list", SIGNED_IN, body=OWN),
    *form("tenants:change-self-service", {"security"}, body={"rpm": 5, **REASON}),
    Rule("GET", "api:self-service", SIGNED_IN),
    Rule("PUT", "api:self-service", {"security"}, body={"enabled": False, **REASON}),
    Rule("GET", "tenants:connect", INSIDERS, slug),
    Rule("GET", "api:tenant-connect", INSIDERS, slug),
    *form("tenants:name-maintainer", OWNER, slug, HELPER),
    *form("tenants:remove-maintainer", MANAGERS, maintainer, prepare=name_maintainer),
    Rule("GET", "api:tenant-maintainers", INSIDERS, slug, prepare=name_maintainer),
    Rule("POST", "api:tenant-maintainers", OWNER, slug, HELPER),
    Rule("POST", "api:maintainer-remove", MANAGERS, maintainer, REASON, name_maintainer),
    Rule("GET", "tenants:sign", SIGNED_IN),
    Rule("POST", "tenants:sign", {"owner", "security"}, body=ticks),
    Rule("GET", "api:approvals", SIGNED_IN),
    Rule("GET", "api:approvals-replacements", SIGNED_IN),
    Rule("POST", "api:approvals-sign", {"owner", "security"}, body=revisions),
    Rule("GET", "tenants:reject", SIGNED_IN),
    Rule("POST", "tenants:reject", {"owner", "security"}, body=ticks),
    Rule("POST", "api:approvals-reject", {"owner", "security"}, body=revisions),
    Rule("GET", "tenants:resume-selection", SIGNED_IN, body={"all": 1}, prepare=suspend),
    Rule("POST", "tenants:resume-selection", ADMINS, body=ALPHA, prepare=suspend),
    Rule("POST", "api:selection-resume", ADMINS, body=ALPHA, prepare=suspend),
    Rule("GET", "tenants:suspend-selection", SIGNED_IN, body={"all": 1}),
    Rule("POST", "tenants:suspend-selection", MANAGERS, body=ALPHA),
    Rule("POST", "api:selection-suspend", MANAGERS, body=ALPHA),
    Rule("GET", "tenants:change-limits", SIGNED_IN, body={"all": 1}),
    Rule("POST", "tenants:change-limits", MANAGERS, body={"rpm": 5, **ALPHA}),
    Rule("POST", "api:selection-limits", MANAGERS, body={"rpm": 5, **ALPHA}),
    Rule("GET", "rotation:rotate-selection", {"security"}, body={"all": 1}),
    Rule("POST", "rotation:rotate-selection", {"security"}, body=ALPHA, prepare=settle),
    Rule("POST", "api:selection-rotate", {"security"}, body=ALPHA, prepare=settle),
    Rule("GET", "tenants:tenants", SIGNED_IN),
    Rule("GET", "tenants:tenant", INSIDERS, slug),
    *form("tenants:request", {"operator"}, body={"slug": "newcomer", **FORM}),
    *form("tenants:change", MANAGERS, slug, seen(**FORM)),
    *form("tenants:transfer", MANAGERS, slug, seen(owner="member@saltern.test")),
    *form("tenants:suspend", MANAGERS, slug),
    *form("tenants:resume", ADMINS, slug, prepare=suspend),
    *form("tenants:offboard", MANAGERS, slug, {"confirmation": "alpha", **REASON}),
    Rule("GET", "tenants:approvals", SIGNED_IN),
    Rule("GET", "tenants:approval", INSIDERS, slug),
    Rule("POST", "tenants:approval", OWNER, slug, seen(answer="approve")),
    Rule("POST", "tenants:approval", {"security"}, slug, seen(answer="confirm")),
    Rule("POST", "tenants:approval", {"owner", "security"}, slug, seen(answer="reject")),
    Rule("POST", "tenants:approval", {"operator"}, slug, seen(answer="withdraw")),
    *form("tenants:sharing-request", OWNER, joiner, {"answer": "agree", "revision": 1, **REASON}, prepare=ask_to_share),
    Rule("GET", "tenants:keys", INSIDERS, slug),
    *form("tenants:issue-key", OWNER, slug, {"name": "second"}),
    *form("tenants:replace-key", OWNER, key, {"grace": 1, **REASON}),
    *form("tenants:revoke-key", MANAGERS, key),
    Rule("GET", "api:tenant-list", SIGNED_IN),
    Rule("POST", "api:tenant-list", {"operator"}, body={"slug": "newcomer", "models": ["chat"], **TERMS}),
    Rule("GET", "api:tenant-detail", INSIDERS, slug),
    Rule("PATCH", "api:tenant-detail", MANAGERS, slug, {"rpm": 5, **REASON}),
    Rule("POST", "api:tenant-transfer", MANAGERS, slug, {"owner": "member@saltern.test", **REASON}),
    Rule("POST", "api:tenant-approve", OWNER, slug, REASON),
    Rule("POST", "api:tenant-confirm-isolation", {"security"}, slug, REASON),
    Rule("POST", "api:tenant-reject", {"owner", "security"}, slug, REASON),
    Rule("POST", "api:tenant-withdraw", {"operator"}, slug, REASON),
    Rule("POST", "api:tenant-suspend", MANAGERS, slug, REASON),
    Rule("POST", "api:tenant-resume", ADMINS, slug, REASON, suspend),
    Rule("POST", "api:tenant-offboard", MANAGERS, slug, REASON),
    Rule("GET", "api:request-list", SIGNED_IN),
    Rule("GET", "api:tenant-request", INSIDERS, slug),
    Rule("GET", "api:sharing-list", INSIDERS, slug, prepare=ask_to_share),
    Rule("POST", "api:sharing-agree", OWNER, joiner, REASON, ask_to_share),
    Rule("POST", "api:sharing-decline", OWNER, joiner, REASON, ask_to_share),
    Rule("GET", "api:tenant-keys", INSIDERS, slug),
    Rule("POST", "api:tenant-keys", OWNER, slug, {"name": "second"}),
    Rule("GET", "api:key-detail", INSIDERS, key),
    Rule("POST", "api:key-replace", OWNER, key, REASON),
    Rule("POST", "api:key-revoke", MANAGERS, key, REASON),
]
