from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from rotation.models import Finding
from tenants.models import Salt, Server
from tenants.rollout.queries import Fleet, newest_version

FROZEN = "The database was restored. Nothing in Vault is destroyed until a security owner has reconciled it."
#: An API key is stored before its server's row is committed, so for a moment a key in use has no name.
KEY_QUARANTINE = timedelta(hours=1)


def findings() -> QuerySet[Finding]:
    return Finding.objects.prefetch_related("salt__tenants")


def open_findings() -> QuerySet[Finding]:
    return Finding.objects.filter(resolved_at=None)


def needing_remedy() -> QuerySet[Finding]:
    return open_findings().filter(condemned=False)


def api_key_paths() -> set[str]:
    return {path for pair in Server.objects.values_list("api_key_path", "previous_api_key_path") for path in pair}


def safe_to_destroy() -> list[Finding]:
    """The condemned paths that neither the register nor any gateway can need."""
    condemned = list(open_findings().filter(condemned=True))
    if not condemned or not gateways_are_current():
        return []
    paths = [finding.path for finding in condemned]
    named = api_key_paths() | set(Salt.objects.filter(path__in=paths, retired_at=None).values_list("path", flat=True))
    before = timezone.now() - KEY_QUARANTINE
    return [
        finding
        for finding in condemned
        if finding.path not in named and (finding.kind != Finding.Kind.UNUSED_KEY or finding.noticed_at < before)
    ]


def gateways_are_current() -> bool:
    """A silent replica's last report proves nothing: it may have come back with a backup."""
    fleet = Fleet.now()
    return fleet.rollout(newest_version().number).confirmed and not any(replica.is_silent for replica in fleet.replicas)
