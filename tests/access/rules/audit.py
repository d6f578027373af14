from audit.models import ChangeRecord
from tests.access.rule import INSIDERS, SIGNED_IN, STAFF, Rule, form

READS = "Verifying only reads."


def first_change(world, tenant):
    return [ChangeRecord.objects.get(tenant=tenant.slug, action="tenant.requested").number]


RULES = [
    Rule("GET", "audit:changes", SIGNED_IN),
    Rule("GET", "audit:export", SIGNED_IN),
    Rule("GET", "audit:state", STAFF),
    *form("audit:chain", STAFF, body={}, unrecorded=READS),
    Rule("GET", "audit:change", INSIDERS, first_change),
    Rule("GET", "api:change-list", SIGNED_IN),
    Rule("GET", "api:change-export", SIGNED_IN),
    Rule("GET", "api:change-verify", STAFF),
    Rule("POST", "api:change-verify", STAFF, body={"checkpoint": "not one"}, unrecorded=READS, status=400),
    Rule("GET", "api:change-state", STAFF),
    Rule("GET", "api:change-public-key", SIGNED_IN),
    Rule("GET", "api:checkpoint-list", STAFF),
    Rule("GET", "api:change-detail", INSIDERS, first_change),
]
