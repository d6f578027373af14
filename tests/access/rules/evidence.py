import io
from datetime import timedelta

from django.utils import timezone

from evidence import storage
from evidence.actions.packs import finish_pack, request_pack
from evidence.actions.statements import sign_statement
from tests.access.rule import ADMINS, MANAGERS, REASON, SIGNED_IN, STAFF, Rule, form
from tests.cast import SETUP

READERS = STAFF | {"owner"}
PERIOD = {"since": timezone.localdate() - timedelta(days=9), "until": timezone.localdate() - timedelta(days=1)}
STATEMENT = {"note": "Looked at it", "expires_at": str(timezone.localdate() + timedelta(days=30))}


def furnish(world, tenant):
    """What a real pack tells of other tenants is tested in tests/evidence."""
    pack = request_pack(actor=tenant.owner, tenant=tenant, **PERIOD)
    size, sha256 = storage.store(pack, io.BytesIO(tenant.slug.encode()))
    finish_pack(pack, actor=SETUP, size=size, sha256=sha256, taken_at=timezone.now(), gaps=0)
    server = tenant.allowlist.get().server
    return {
        "pack": pack,
        "statement": sign_statement(actor=world.security, kind="logs", server=server, note=tenant.slug),
    }


def pack(world, tenant):
    return [world.of(tenant).pack.pk]


def statement(world, tenant):
    return [world.of(tenant).statement.pk]


def new_pack(world, tenant):
    return {"tenant": tenant.slug, **PERIOD}


RULES = [
    Rule("GET", "evidence:packs", SIGNED_IN),
    Rule("GET", "evidence:public-key", SIGNED_IN),
    Rule("GET", "evidence:new", READERS | {"outsider"}),
    Rule("POST", "evidence:new", READERS, body=new_pack),
    Rule("GET", "evidence:pack", READERS, pack),
    Rule("GET", "evidence:download", READERS, pack),
    *form("evidence:remove", MANAGERS, pack),
    Rule("GET", "evidence:statements", STAFF),
    *form("evidence:sign", ADMINS, lambda world, tenant: ["logs", "pool"], STATEMENT),
    *form("evidence:withdraw", ADMINS, statement),
    Rule("GET", "api:pack-list", SIGNED_IN),
    Rule("POST", "api:pack-list", READERS, body=new_pack),
    Rule("GET", "api:pack-detail", READERS, pack),
    Rule("GET", "api:pack-download", READERS, pack),
    Rule("POST", "api:pack-remove", MANAGERS, pack, REASON),
    Rule("GET", "api:statement-list", STAFF),
    Rule("POST", "api:statement-list", ADMINS, body={"kind": "licence", **STATEMENT}),
    Rule("GET", "api:statement-required", STAFF),
    Rule("GET", "api:statement-detail", STAFF, statement),
    Rule("POST", "api:statement-withdraw", ADMINS, statement, REASON),
]
