"""Tells gateways whose keys they have refused, and raises an alert for those that were revoked."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from django.core.exceptions import ValidationError
from django.db.models import F
from django.utils import timezone

from audit.actions import audited_transaction
from audit.actors import Actor
from gateway.contract import EndedKey, EndedKeys, KeyAttempts, RefusedKeys
from tenants.models import Key, Tenant
from tenants.models.credentials import usable
from usage import actions
from usage.models import Alert, RevokedKeyUse

MAX_ATTEMPTS = 2000
MAX_COUNT = 10**9
MAX_KEYS_LISTED = 10
#: Long enough that a forgotten nightly job raises one alert, and not one each night.
QUIET = timedelta(hours=25)


def accept_refused_keys(report: RefusedKeys) -> EndedKeys:
    """Like usage, this is no change and takes no lock."""
    if len(report.attempts) > MAX_ATTEMPTS or not all(0 < each.count <= MAX_COUNT for each in report.attempts):
        raise ValidationError({"attempts": f"Report at most {MAX_ATTEMPTS:,} keys, each tried at least once."})
    attempts = {each.digest: each for each in report.attempts}
    ended = {}
    for key in Key.objects.filter(digest__in=attempts, probe=False).exclude(usable()).select_related("tenant"):
        ended[key.digest] = EndedKey(str(key.pk), key.tenant.slug, "revoked" if key.revoked_at else "expired")
        if key.revoked_at:
            _note(key, attempts[key.digest])
    return EndedKeys(ended)


def watch_revoked_keys(now: datetime, *, actor: Actor) -> None:
    RevokedKeyUse.objects.filter(reported_at__lt=now - QUIET).delete()
    by_tenant: dict[Tenant, list[RevokedKeyUse]] = defaultdict(list)
    for use in RevokedKeyUse.objects.select_related("key__tenant").order_by("alerted", "-last_at"):
        by_tenant[use.key.tenant].append(use)
    for tenant, uses in by_tenant.items():
        if not uses[0].alerted:
            _raise_anew(tenant, uses, actor)
    for alert in Alert.objects.filter(kind=Alert.Kind.REVOKED_KEY, cleared_at=None).select_related("tenant"):
        if alert.tenant in by_tenant:
            Alert.objects.filter(pk=alert.pk).update(seen_at=max(use.last_at for use in by_tenant[alert.tenant]))
        else:
            actions.clear_alert(alert, actor=actor)


def _note(key: Key, attempts: KeyAttempts) -> None:
    now = timezone.now()
    try:
        source = str(ip_address(attempts.source.partition("%")[0]))
    except ValueError:
        source = None
    at = datetime.fromtimestamp(min(max(attempts.at, 0), now.timestamp()), UTC)
    last = {"last_at": at, "source": source, "reported_at": now}
    RevokedKeyUse.objects.get_or_create(key=key, defaults=last)
    RevokedKeyUse.objects.filter(key=key).update(attempts=F("attempts") + attempts.count, **last)


@audited_transaction
def _raise_anew(tenant: Tenant, uses: Sequence[RevokedKeyUse], actor: Actor) -> None:
    """An alert that was acknowledged for a forgotten key must not hide the use of a stolen one."""
    for alert in tenant.alerts.filter(kind=Alert.Kind.REVOKED_KEY, cleared_at=None):
        actions.clear_alert(alert, actor=actor)
    newest, others = uses[0], uses[1:]
    evidence = {
        "key": f"{newest.key.name} ({newest.key_id})",
        "attempts": f"{newest.attempts:,}",
        "last_tried": f"{newest.last_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
        "source": newest.source or "unknown",
    }
    if others:
        listed = ", ".join(f"{use.key.name} from {use.source or 'unknown'}" for use in others[:MAX_KEYS_LISTED])
        evidence["other_keys"] = listed + (" and more" if len(others) > MAX_KEYS_LISTED else "")
    place = f" from {newest.source}" if newest.source else ""
    summary = f"The revoked key “{newest.key.name}” was tried{place}, and refused."
    actions.raise_alert(tenant, actions.AlertFinding(Alert.Kind.REVOKED_KEY, summary, evidence), actor=actor)
    RevokedKeyUse.objects.filter(pk__in=[use.pk for use in uses]).update(alerted=True)
