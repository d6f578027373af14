from datetime import timedelta

from django.utils import timezone

from tenants.actions import replacements, retirement
from tests.access.rule import ADMINS, REASON, SIGNED_IN, STAFF, Rule, form
from tests.access.rules.servers import OPERATOR, SECURITY, model
from tests.cast import SETUP


def ends():
    return timezone.localdate() + timedelta(days=30)


def ending(world, tenant):
    return {"retires_on": str(ends()), **REASON}


def successor(world, tenant):
    return {"successor": world.server.served_models.get(name="large").pk, **REASON}


def deprecated(world, tenant):
    retirement.deprecate_model(tenant.allowlist.get(), actor=SETUP, retires_on=ends(), **REASON)


def asked(world, tenant):
    large = world.server.served_models.get(name="large")
    replacements.request_replacement(tenant.allowlist.get(), actor=world.operator, successor=large, **REASON)


RULES = [
    Rule("GET", "tenants:models", STAFF),
    Rule("GET", "tenants:model", SIGNED_IN, model, prepare=asked),
    *form("tenants:deprecate-model", OPERATOR, model, ending),
    *form("tenants:retire-model", OPERATOR, model, {"confirmation": "chat", **REASON}),
    *form("tenants:reinstate-model", OPERATOR, model, prepare=deprecated),
    *form("tenants:replace-model", OPERATOR, model, successor),
    *form("tenants:confirm-replacement", SECURITY, model, prepare=asked),
    *form("tenants:cancel-replacement", ADMINS, model, prepare=asked),
    Rule("GET", "api:model-usage", SIGNED_IN, model),
    Rule("POST", "api:model-deprecate", OPERATOR, model, ending),
    Rule("POST", "api:model-retire", OPERATOR, model, REASON),
    Rule("POST", "api:model-reinstate", OPERATOR, model, REASON, prepare=deprecated),
    Rule("POST", "api:model-replace", OPERATOR, model, successor),
    Rule("POST", "api:model-confirm-replacement", SECURITY, model, REASON, prepare=asked),
    Rule("POST", "api:model-cancel-replacement", ADMINS, model, REASON, prepare=asked),
]
