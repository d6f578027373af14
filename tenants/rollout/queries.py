import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from django.conf import settings
from django.db.models import QuerySet, Value
from django.db.models.functions import Greatest
from django.utils import timezone

from audit.chain import ORIGIN
from gateway import contract
from tenants.rollout import entries
from tenants.rollout.models import ConfigEntry, ConfigVersion, Divergence, Replica
from web.times import stamp

EMPTY = contract.Version(0, ORIGIN)
POLL_SECONDS = 0.05


def newest_version() -> contract.Version:
    newest = ConfigVersion.objects.order_by("-change_id").values_list("change_id", "change__digest").first()
    return contract.Version(*newest) if newest else EMPTY


def in_history(version: contract.Version) -> bool:
    return version == EMPTY or ConfigVersion.objects.filter(pk=version.number, change__digest=version.digest).exists()


def open_divergences() -> QuerySet[Divergence]:
    return Divergence.objects.filter(reconciled_at=None).order_by("noticed_at")


def config_at(version: contract.Version, since: contract.Version | None = None) -> contract.Config:
    """The config of any version, whole or as the whole tenants and servers that changed since an earlier one."""
    return entries.changes(version, since, by_key=False) if since else entries.whole(version)


def published(kind: str) -> QuerySet[ConfigEntry]:
    """The tenants, keys or servers in the newest config."""
    return ConfigEntry.objects.filter(kind=kind, until=None).exclude(body="")


def version_at(moment: datetime) -> contract.Version:
    earlier = ConfigVersion.objects.filter(change__at__lt=moment).order_by("-change_id")
    found = earlier.values_list("change_id", "change__digest").first()
    return contract.Version(*found) if found else EMPTY


@dataclass(frozen=True)
class Rollout:
    """How far one config version has got."""

    version: int
    confirmed_by: list[Replica]
    waiting_for: list[Replica]

    @property
    def replicas(self) -> int:
        return len(self.confirmed_by) + len(self.waiting_for)

    @property
    def confirmed(self) -> bool:
        """With no replica at all nothing has been confirmed, so nothing goes live."""
        return bool(self.confirmed_by) and not self.waiting_for


@dataclass(frozen=True)
class Fleet:
    """The replicas that may be serving: all but those retired, and those silent until their config expired."""

    replicas: list[Replica]

    @classmethod
    def now(cls) -> Self:
        lifetime = Greatest("config_lifetime", Value(timedelta(seconds=settings.CONFIG_LIFETIME_SECONDS)))
        horizon = Value(timezone.now()) - lifetime
        return cls(list(Replica.objects.filter(retired_at=None, last_seen__gt=horizon)))

    @classmethod
    def wait_until(cls, is_done: Callable[[Self], bool], seconds: float) -> Self:
        """The fleet once `is_done` holds for it, or else as it is after `seconds`."""
        deadline = time.monotonic() + seconds
        while not is_done(fleet := cls.now()) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return fleet

    @property
    def reporting(self) -> list[Replica]:
        return [replica for replica in self.replicas if not replica.is_silent]

    def rollout(self, version: int, salt_path: str = "") -> Rollout:
        """With `salt_path`, a replica confirms only once it has also read that salt from Vault."""
        confirmed_by = [replica for replica in self.replicas if replica.has(version, salt_path)]
        return Rollout(version, confirmed_by, [replica for replica in self.replicas if replica not in confirmed_by])


def replica_state(replica: Replica, newest: contract.Version) -> str:
    if replica.retired_at:
        return "retired"
    if replica.expires_at <= timezone.now():
        return "expired"
    if replica.is_silent:
        return "stalled"
    if replica.diverged:
        return "diverged"
    if not replica.has(newest.number):
        return "lagging"
    return "degraded" if replica.degraded or replica.unread_salts else "current"


def token_problem(replica: Replica) -> str:
    """Why the portal refuses the replica's reports, if it does."""
    if (token := replica.credential).is_usable or replica.retired_at:
        return ""
    what, since = ("was revoked", token.revoked_at) if token.revoked_at else ("expired", token.expires_at)
    when = f" at {stamp(since)}" if since else ""
    return f"Its token {token} {what}{when}, so its reports are refused. Restart it with a new one."


def gateway_url() -> str:
    """Where tenants send their requests."""
    return settings.GATEWAY_URLS[0] if settings.GATEWAY_URLS else "https://GATEWAY"
