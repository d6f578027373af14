"""Fills a register with live tenants in bulk, because onboarding ten thousand would take hours."""

from uuid import UUID

from django.utils import timezone

from audit.actions import Entry, audited_transaction, record
from audit.actors import System
from audit.bulk import Rows, record_many, reserve_ids
from isolation.models import CheckRun, Result
from notices.models import Delivery, Notice
from rotation.actions import planning
from rotation.models import Rotation
from tenants.models import Key, Person, Salt, Tenant
from tenants.rollout.publishing import publish
from tests.usage.batches import report, usage

ACTOR = System("benchmark")
KEYS_EACH = 5


@audited_transaction
def add_tenants(like_slug, numbers):
    """Each has an owner, five keys, and a salt whose path in Vault is its number as a UUID."""
    like, now = Tenant.objects.get(slug=like_slug), timezone.now()
    owners = Person.objects.bulk_create(Person(email=f"owner-{number}@saltern.test") for number in numbers)
    salts = Salt.objects.bulk_create(Salt(path=Rotation.path_of(UUID(int=n)), switched_at=now) for n in numbers)
    first = {"kind": "initial", "status": "completed", "live_at": now, "closed_at": now}
    Rotation.objects.bulk_create(Rotation(UUID(int=n), salt=s, **first) for n, s in zip(numbers, salts, strict=True))
    same = {"sensitivity": "internal", "status": "live", "cleared_at": now, "live_at": now, "rpm": 600, "budget": 100}
    tenants = Tenant.objects.bulk_create(
        Tenant(slug=f"team-{n}", name=f"Team {n}", funder=f"Centre {n % 50}", owner=owner, salt=salt, **same)
        for n, owner, salt in zip(numbers, owners, salts, strict=True)
    )
    like.allowlist.get().tenants.add(*tenants)
    keys = [Key(tenant=tenant, owner=tenant.owner, name=f"key {n}") for tenant in tenants for n in range(KEYS_EACH)]
    for key in keys:
        key.new_secret()
    Rows(keys).save()
    publish(record(ACTOR, "tenant.imported", like, reason="A benchmark's crowd"), tenants=tenants)
    return tenants


@audited_transaction
def add_history(tenants, records_each):
    """For each a completed rotation and planned ones, a check's result, a notice, usage, and change records."""
    now = timezone.now()
    done = {"kind": "routine", "status": "completed", "live_at": now, "closed_at": now}
    rotations = Rotation.objects.bulk_create(Rotation(salt=tenant.salt, **done) for tenant in tenants)
    links = [Rotation.tenants.through(rotation=r, tenant=t) for r, t in zip(rotations, tenants, strict=True)]
    reserve_ids(links)
    Rows(links).save()
    planning.replan(tenant.salt_id for tenant in tenants)

    run = CheckRun.objects.earliest("requested_at")
    passed = {"kind": "tenant_separation", "outcome": "passed", "server": tenants[0].allowlist.get().server}
    Result.objects.bulk_create(Result(run=run, tenant=tenant, summary="Apart", **passed) for tenant in tenants)
    notices = Notice.objects.bulk_create(
        Notice(key=tenant.slug, topic="rotation.live", subject="Rotated", tenant=tenant) for tenant in tenants
    )
    Delivery.objects.bulk_create(Delivery(notice=n, person=n.tenant.owner, status="delivered") for n in notices)
    report(*(usage(tenant.slug) for tenant in tenants))
    edits = [Entry("tenant.changed", tenant, {"rpm": 700}, {"rpm": 600}, "Less is enough") for tenant in tenants]
    for _ in range(records_each):
        record_many(ACTOR, edits)
