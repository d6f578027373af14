"""1,000 rotations beside 1,000 bare Vault writes. Run by hand: `./run test -s THIS_FILE`."""

import secrets
import time

import psycopg

from tests.e2e.stack import Stack
from tests.polling import wait_for

TENANTS = 1000

REGISTER = f"""
from django.db import transaction
from django.utils import timezone
from tenants.models import Person, Salt, ServedModel, Tenant

with transaction.atomic():
    now, owner = timezone.now(), Person.objects.get(email="owner@saltern.test")
    salts = Salt.objects.bulk_create([Salt(renewal_reason="First") for _ in range({TENANTS})])
    live = dict(owner=owner, sensitivity="internal", status="live", cleared_at=now, live_at=now)
    tenants = [Tenant(slug="t%d" % salt.pk, name="Team", salt=salt, **live) for salt in salts]
    ServedModel.objects.get(name="sim-chat").tenants.add(*Tenant.objects.bulk_create(tenants))
"""


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(stack, database):
    def wait_until(kind, column):
        query = f"SELECT count({column}) FROM rotation_rotation WHERE kind = %s"
        wait_for(lambda: database.execute(query, [kind]).fetchone() == (TENANTS,), kind, timeout=900, interval=0.2)

    def write_bare():
        for _ in range(TENANTS):
            secret = {"salt": secrets.token_urlsafe(32)}
            kv.create_or_update_secret(f"bare/{secrets.token_hex(16)}", secret, cas=0, mount_point="saltern")

    def rotate():
        # As a rise of sensitivity asks for them: routine rotations, and not staggered.
        database.execute("UPDATE tenants_salt SET renewal_reason = 'A benchmark'")
        wait_until("routine", "live_at")

    def declare():
        stack.api("security").post("emergencies/", reason="A benchmark", confirmation="everyone")

    kv = stack.vault.secrets.kv.v2
    # The new server's first checks would otherwise call on every tenant while the rotations are timed.
    wait_for(lambda: stack.api("security").list("checks/", status="passed"), "the first checks", interval=0.5)
    stack.manage("shell", "--command", REGISTER)
    wait_until("initial", "closed_at")
    bare = timed(write_bare)
    print(f"\n{TENANTS} bare Vault writes: {bare:.1f} s")
    routine = timed(rotate)
    print(f"{TENANTS} routine rotations to live: {routine:.1f} s, {routine / bare:.1f} times the writes")
    declared = timed(declare)
    emergency = declared + timed(lambda: wait_until("emergency", "live_at"))
    print(
        f"An emergency for all: declared in {declared:.1f} s, live in {emergency:.1f} s, {emergency / bare:.1f} times"
    )


def test_rotation_speed(tmp_path):
    stack = Stack(tmp_path, "--gateways", "2", "--no-examples", env={"SALTERN_ROTATION_GRACE_SECONDS": "3600"})
    try:
        with psycopg.connect(stack.start().ready["database_url"], autocommit=True) as database:
            measure(stack, database)
    finally:
        stack.discard()
