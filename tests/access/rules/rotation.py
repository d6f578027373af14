from datetime import timedelta

from django.utils import timezone

from rotation import actions
from rotation.actions import emergencies, keys, schedules
from rotation.models import Finding, Rotation
from rotation.queries.schedules import schedule_at
from tenants.models import Salt
from tests.access.rule import ADMINS, INSIDERS, MANAGERS, REASON, SIGNED_IN, STAFF, Rule, form, slug

SECURITY = {"security"}
RULE = {"every_days": 20, "time_zone": "Europe/Berlin"}


def ahead(days):
    return timezone.now() + timedelta(days=days)


def furnish(world, tenant):
    signed = {"actor": world.security, "reason": f"For {tenant.slug}"}
    path = tenant.salt.path or f"salts/{tenant.salt_id}"
    emergency = emergencies.declare(tenant=tenant, **signed)
    Salt.objects.filter(pk=tenant.salt_id).update(path=path)
    Rotation.objects.filter(tenants=tenant).update(status="completed", live_at=timezone.now())
    rotation = actions.rotate(tenant, **signed)
    Rotation.objects.filter(pk=rotation.pk).update(status="completed")
    schedules.set_schedule(schedule_at("tenant", tenant.slug), every_days=2, **signed)
    return {
        "rotation": rotation,
        "key_delivery": keys.add_delivery(tenant, actor=tenant.owner, name="batch", every_days=9, grace_hours=1),
        "emergency": emergency,
        "one_off": schedules.add_one_off(tenant, at=ahead(9), **signed),
        "freeze": schedules.add_freeze(name=tenant.slug, tenant=tenant, starts_at=ahead(4), ends_at=ahead(5), **signed),
        "vault_finding": Finding.objects.create(kind="missing", path=path, salt_id=tenant.salt_id),
    }


def its(name):
    return lambda world, tenant: [getattr(world.of(tenant), name).pk]


def schedule(world, tenant):
    return ["tenant", tenant.slug]


def dated(**days):
    return lambda world, tenant: REASON | {name: ahead(count).isoformat() for name, count in days.items()}


def freeze(world, tenant):
    return dated(starts_at=20, ends_at=21)(world, tenant) | {"name": "Launch"}


def declaration(world, tenant):
    return REASON | {"tenant": tenant.slug, "confirmation": tenant.slug}


def findings(world, tenant):
    return REASON | {"findings": its("vault_finding")(world, tenant)}


DELIVERY = {"name": "service", "every_days": 30, "grace_hours": 24}

RULES = [
    Rule("GET", "rotation:keys", SIGNED_IN),
    *form("rotation:deliver-key", {"owner"}, slug, DELIVERY),
    *form("rotation:renew-delivery", {"owner"}, its("key_delivery")),
    *form("rotation:stop-delivery", MANAGERS, its("key_delivery")),
    Rule("GET", "api:key-delivery-list", SIGNED_IN),
    Rule("GET", "api:key-delivery-detail", INSIDERS, its("key_delivery")),
    Rule("POST", "api:deliver-key", {"owner"}, slug, DELIVERY),
    Rule("POST", "api:key-delivery-replace", {"owner"}, its("key_delivery"), REASON),
    Rule("POST", "api:key-delivery-stop", MANAGERS, its("key_delivery"), REASON),
    Rule("GET", "rotation:rotations", SIGNED_IN),
    Rule("GET", "rotation:planned", SIGNED_IN),
    Rule("GET", "rotation:calendar-file", SIGNED_IN),
    Rule("GET", "rotation:rotation", INSIDERS, its("rotation")),
    Rule("GET", "rotation:tenant", INSIDERS, slug),
    *form("rotation:rotate", SECURITY, slug),
    *form("rotation:postpone", {"security", "owner"}, slug, dated(until=3)),
    *form("rotation:add-one-off", SECURITY, slug, dated(at=30)),
    *form("rotation:cancel-one-off", SECURITY, its("one_off")),
    Rule("GET", "rotation:schedules", STAFF),
    Rule("GET", "rotation:choose-override", SECURITY),
    *form("rotation:schedule", SECURITY, schedule, REASON | RULE),
    *form("rotation:remove-schedule", SECURITY, schedule),
    *form("rotation:add-freeze", SECURITY, body=freeze),
    *form("rotation:lift-freeze", SECURITY, its("freeze")),
    Rule("GET", "rotation:emergencies", STAFF),
    *form("rotation:declare", SECURITY, body=lambda world, tenant: declaration(world, tenant) | {"scope": "tenant"}),
    Rule("GET", "rotation:emergency", STAFF, its("emergency")),
    *form("rotation:review", SECURITY, its("emergency"), {"review": "Nothing leaked"}),
    Rule("GET", "rotation:vault", STAFF),
    Rule("POST", "rotation:compare", ADMINS),
    *form("rotation:remedy", SECURITY, its("vault_finding")),
    Rule("GET", "api:rotation-list", SIGNED_IN),
    Rule("GET", "api:rotation-detail", INSIDERS, its("rotation")),
    Rule("GET", "api:rotation-planned", SIGNED_IN),
    Rule("GET", "api:rotation-calendar", SIGNED_IN),
    Rule("GET", "api:tenant-rotations", INSIDERS, slug),
    Rule("POST", "api:tenant-rotations", SECURITY, slug, REASON),
    Rule("GET", "api:rotation-plan", INSIDERS, slug),
    Rule("POST", "api:rotation-postpone", {"security", "owner"}, slug, dated(until=3)),
    Rule("POST", "api:one-off-add", SECURITY, slug, dated(at=30)),
    Rule("POST", "api:one-off-cancel", SECURITY, its("one_off"), REASON),
    Rule("GET", "api:schedule-defaults", STAFF),
    Rule("GET", "api:schedule-overrides", STAFF),
    Rule("PUT", "api:schedule", SECURITY, schedule, REASON | RULE),
    Rule("POST", "api:schedule-preview", SECURITY, schedule, RULE, unrecorded="A preview saves nothing."),
    Rule("POST", "api:schedule-remove", SECURITY, schedule, REASON),
    Rule("GET", "api:freeze-list", SIGNED_IN),
    Rule("POST", "api:freeze-list", SECURITY, body=freeze),
    Rule("POST", "api:freeze-lift", SECURITY, its("freeze"), REASON),
    Rule("GET", "api:emergency-list", STAFF),
    Rule("POST", "api:emergency-list", SECURITY, body=declaration),
    Rule("GET", "api:emergency-detail", STAFF, its("emergency")),
    Rule("POST", "api:emergency-review", SECURITY, its("emergency"), {"review": "Nothing leaked"}),
    Rule("GET", "api:vault-comparison", STAFF),
    Rule("POST", "api:vault-comparison", ADMINS),
    Rule("GET", "api:vault-findings", STAFF),
    Rule("POST", "api:vault-remedy", SECURITY, body=findings),
]
