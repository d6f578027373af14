from audit.actors import System
from tests.access.rule import INSIDERS, MANAGERS, REASON, SIGNED_IN, STAFF, Rule, form, slug
from tests.usage.batches import report, usage
from usage.actions import AlertFinding, raise_alert
from usage.models import Alert

BATCH = {"id": "first", "replica": "replica-1", "usage": []}


def furnish(world, tenant):
    model = tenant.allowlist.get()
    report(usage(tenant.slug, server=model.server.name, model=model.name))
    finding = AlertFinding(Alert.Kind.BUDGET_NEAR, f"{tenant.slug} spends a lot.", {"spent": tenant.slug})
    return {"alert": raise_alert(tenant, finding, actor=System("test set-up"))}


def alert(world, tenant):
    return [world.of(tenant).alert.pk]


RULES = [
    Rule("GET", "api:gateway-usage", {"gateway"}),
    Rule("POST", "api:gateway-usage", {"gateway"}, body=BATCH, unrecorded="Usage is no change."),
    Rule("POST", "api:gateway-refused-keys", {"gateway"}, body={"attempts": []}, unrecorded="A refusal is no change."),
    Rule("GET", "api:tenant-usage", INSIDERS, slug),
    Rule("GET", "api:tenant-usage-hours", INSIDERS, slug),
    Rule("GET", "usage:traffic", INSIDERS, slug, {"wait": 1}),
    Rule("GET", "usage:traffic-card", INSIDERS, slug),
    Rule("GET", "usage:rotation-cost", INSIDERS, slug),
    Rule("GET", "usage:fleet", STAFF, body={"wait": 1}),
    # No Prometheus is connected here. tests/usage shows whose series a real one gives.
    Rule("GET", "api:tenant-metrics", INSIDERS, slug, status=503),
    Rule("GET", "api:fleet-metrics", STAFF, status=503),
    Rule("GET", "api:rotation-cost", INSIDERS, slug),
    Rule("GET", "api:gateway-targets", STAFF),
    Rule("GET", "api:server-targets", STAFF),
    Rule("GET", "api:health-metrics", STAFF),
    Rule("GET", "usage:statement", SIGNED_IN),
    Rule("GET", "usage:statement-csv", SIGNED_IN),
    Rule("GET", "api:usage-statement", SIGNED_IN),
    Rule("GET", "api:usage-statement-csv", SIGNED_IN),
    Rule("GET", "usage:alerts", SIGNED_IN),
    Rule("GET", "usage:alert", INSIDERS, alert),
    *form("usage:acknowledge", MANAGERS, alert),
    Rule("GET", "api:alert-list", SIGNED_IN),
    Rule("GET", "api:alert-detail", INSIDERS, alert),
    Rule("POST", "api:alert-acknowledge", MANAGERS, alert, REASON),
]
