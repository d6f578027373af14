from audit.models import ChangeRecord
from tests.access.rule import INSIDERS, SIGNED_IN, STAFF, Rule


def first_change(world, tenant):
    return [ChangeRecord.objects.get(tenant=tenant.slug, action="tenant.requested").number]


RULES = [
    Rule("GET", "audit:changes", SIGNED_IN),
    Rule("GET", "audit:export", SIGNED_IN),
    Rule("GET", "audit:verify", STAFF),
    Rule("GET", "audit:change", INSIDERS, first_change),
    Rule("GET", "api:change-list", SIGNED_IN),
    Rule("GET", "api:change-export", SIGNED_IN),
    Rule("GET", "api:change-verify", STAFF),
    Rule("GET", "api:change-detail", INSIDERS, first_change),
]
