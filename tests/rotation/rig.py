"""The rotation jobs run in this process against a real Vault, with a clock that tests can move."""

from datetime import datetime, timedelta

from django.utils import timezone

from rotation import planner, reconciler
from rotation.actions import schedules
from rotation.models import OPEN, Plan, Rotation
from rotation.queries.schedules import schedule_at
from tenants.actions.policy import create_group


class Clock:
    def __init__(self, monkeypatch):
        self.offset = timedelta()
        clock = self

        class Shifted(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(tz) + clock.offset

        # Not `timezone.now` itself, to which the defaults of model fields are already bound.
        monkeypatch.setattr(timezone, "datetime", Shifted)

    def skip(self, **duration):
        self.offset += timedelta(**duration)

    def go_to(self, moment):
        self.offset += moment - timezone.now()


class Rig:
    def __init__(self, cast, server, clock):
        self.cast, self.server, self.clock = cast, server, clock
        self.kv = server.root.secrets.kv.v2
        self.signed = {"actor": cast.security, "reason": "For a test"}

    def confirm(self):
        for replica in ("one", "two"):
            self.cast.report(replica)

    def settle(self):
        """Run the reconciler, with two replicas that confirm all, until it is done. The grace period is zero."""
        reconciler.reconcile()
        self.confirm()
        while reconciler.advance():
            self.confirm()

    def tick(self):
        """What the worker does in a few seconds."""
        planner.follow_schedules()
        self.settle()
        planner.follow_schedules()

    def tenant(self, slug="alpha", **terms):
        """An approved tenant whose first salt is in Vault."""
        tenant = self.cast.approved(slug, **terms)
        self.tick()
        tenant.refresh_from_db()
        return tenant

    def pair(self):
        """Two tenants of different owners that share a cache."""
        create_group(actor=self.cast.security, name="pair")
        alpha = self.tenant("alpha", group="pair")
        bravo = self.tenant("bravo", group="pair", owner=self.cast.outsider.email)
        alpha.refresh_from_db()
        return alpha, bravo

    def schedule(self, level, name, **rule):
        return schedules.set_schedule(schedule_at(level, name), **self.signed, **rule)

    def freeze(self, starts_at, ends_at, **options):
        return schedules.add_freeze(name="Launch", starts_at=starts_at, ends_at=ends_at, **self.signed, **options)

    def plan(self, tenant):
        return Plan.objects.get(salt__tenants=tenant)

    def routine(self, tenant):
        return list(tenant.rotations.filter(kind="routine"))

    def published(self, tenant):
        """The salt in the tenant's config."""
        return next(entry.salt for entry in self.cast.config().tenants if entry.slug == tenant.slug)

    def readable(self):
        """The paths of this test's rotations at which Vault holds a value."""
        paths = [rotation.path for rotation in Rotation.objects.all()]
        return {path for path in paths if reconciler.vault().holds(path)}

    def assert_at_rest(self):
        """Each tenant in the config has one salt, and Vault holds no other."""
        salts = [entry.salt for entry in self.cast.config().tenants]
        assert not Rotation.objects.filter(status__in=OPEN).exists()
        assert self.readable() == {salt.path for salt in salts}
        assert not any(salt.fallback_path for salt in salts)
