from audit.actors import System
from tenants.usage.actions import Finding, raise_alert
from tenants.usage.models import Alert
from tests.access.rule import INSIDERS, MANAGERS, REASON, SIGNED_IN, Rule, form, slug
from tests.tenants.usage.batches import report, usage

BATCH = {"id": "first", "replica": "replica-1", "usage": []}


def furnish(world, tenant):
    model = tenant.allowlist.get()
    report(usage(tenant.slug, server=model.server.name, model=model.name))
    finding = Finding(Alert.Kind.BUDGET_NEAR, f"{tenant.slug} spends a lot.", {"spent": tenant.slug})
    return {"alert": raise_alert(tenant, finding, actor=System("test set-up"))}


def alert(world, tenant):
    return [world.of(tenant).alert.pk]


RULES = [
    Rule("GET", "api:gateway-usage", {"gateway"}),
    Rule("POST", "api:gateway-usage", {"gateway"}, body=BATCH, unrecorded="Usage is no change."),
    Rule("GET", "api:tenant-usage", INSIDERS, slug),
    Rule("GET", "api:tenant-usage-hours", INSIDERS, slug),
    Rule("GET", "usage:alerts", SIGNED_IN),
    Rule("GET", "usage:alert", INSIDERS, alert),
    *form("usage:acknowledge", MANAGERS, alert),
    Rule("GET", "api:alert-list", SIGNED_IN),
    Rule("GET", "api:alert-detail", INSIDERS, alert),
    Rule("POST", "api:alert-acknowledge", MANAGERS, alert, REASON),
]
