"""Compares each tenant with its own past, and raises and clears its alerts."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import OuterRef, Subquery, Sum
from django.utils import timezone

from audit.actors import System
from tenants.models import Status, Tenant
from tenants.models.register import APPROVED
from usage import actions, figures, queries, signs
from usage.actions import AlertFinding
from usage.figures import Reading
from usage.models import Alert, Heartbeat
from usage.months import Month
from usage.prometheus import PrometheusUnavailable
from usage.revoked_keys import watch_revoked_keys
from usage.traffic import salt_switches

ACTOR = System("alerts")

#: The baseline is this many windows, ending where the recent one begins.
BASELINE_WINDOWS = 6
#: A level that has lasted this long is the tenant's new baseline.
NEW_NORMAL = timedelta(days=1)
HABITS = (timedelta(days=1), timedelta(days=7))
ENOUGH_COVERAGE = 0.8
#: The kinds that are judged from Prometheus.
TRAFFIC = set(Alert.Kind) - {*Alert.BUDGET, Alert.Kind.REVOKED_KEY}

Found = list[tuple[Tenant, AlertFinding]]


def watch(now: datetime) -> None:
    """While Prometheus cannot tell, the alerts that depend on it stay as they are."""
    _raise_and_clear(list(_over_budget(Month.of(now))), Alert.BUDGET, now, quiet=timedelta(0))
    watch_revoked_keys(now, actor=ACTOR)
    problem = ""
    try:
        found = _unusual_traffic(now)
    except PrometheusUnavailable as error:
        problem = str(error.message)
    else:
        # Half a window of quiet, or a figure that hovers at its threshold would be raised again and again.
        quiet = timedelta(seconds=settings.ALERT_WINDOW_SECONDS / 2)
        _raise_and_clear(found, TRAFFIC, now, quiet)
    Heartbeat(Heartbeat.Job.ALERTS, timezone.now(), problem).save()


def _raise_and_clear(found: Found, kinds: Collection[Alert.Kind], now: datetime, quiet: timedelta) -> None:
    still_open = Alert.objects.filter(cleared_at=None, kind__in=kinds).select_related("tenant")
    unconfirmed = {(alert.tenant_id, alert.kind): alert for alert in still_open}
    confirmed = []
    for tenant, finding in found:
        known = unconfirmed.pop((tenant.pk, finding.kind), None)
        confirmed.append((known or actions.raise_alert(tenant, finding, actor=ACTOR)).pk)
    Alert.objects.filter(pk__in=confirmed).update(seen_at=now)
    for alert in unconfirmed.values():
        if not quiet or now - alert.seen_at >= quiet:
            actions.clear_alert(alert, actor=ACTOR)


def _over_budget(month: Month) -> Iterator[tuple[Tenant, AlertFinding]]:
    budget = Subquery(Tenant.objects.filter(slug=OuterRef("tenant"), status__in=APPROVED).values("budget"))
    totals = queries.totals_in(month).filter(cost__gt=0).values("tenant").annotate(spent=Sum("cost"))
    spent = dict(totals.filter(spent__gte=budget * signs.BUDGET_WARNING).values_list("tenant", "spent"))
    for tenant in Tenant.objects.filter(slug__in=spent):
        if tenant.budget is not None:
            yield from ((tenant, finding) for finding in signs.spending(spent[tenant.slug], tenant.budget, month.label))


def _unusual_traffic(now: datetime) -> Found:
    window = settings.ALERT_WINDOW_SECONDS
    length = window * BASELINE_WINDOWS
    middle, start = now - timedelta(seconds=window), now - timedelta(seconds=window + length)
    if not (coverage := figures.coverage(now, window)):
        raise PrometheusUnavailable("Prometheus has scraped no gateway lately. Check its targets.")
    can_compare = min(coverage, figures.coverage(middle, length)) >= ENOUGH_COVERAGE
    recents, baselines, held = figures.readings(now, window), figures.readings(middle, length), _held(now)
    active = {
        slug for readings in (recents, baselines) for slug, one in readings.items() if one.requests or one.denied_paths
    }
    warming = set(salt_switches().filter(at__range=(start, now)).values_list("tenant", flat=True))

    found: Found = []
    for tenant in Tenant.objects.filter(slug__in=active | set(held), status__in=APPROVED):
        # A restarted gateway may have no series yet for a tenant that has fallen silent.
        recent = recents.setdefault(tenant.slug, Reading(window))
        baseline, usual = baselines.get(tenant.slug), held.get(tenant.slug, {})
        findings = [
            *signs.probing(recent, baseline, usual),
            *signs.missed_objective(recent, tenant.latency_objective_ms),
        ]
        if can_compare and tenant.status == Status.LIVE and tenant.status_since <= start:
            findings += signs.departures(recent, baseline or Reading(length), usual)
        expected = signs.AFTER_ROTATION - set(usual) if tenant.slug in warming else set()
        found += [(tenant, finding) for finding in findings if finding.kind not in expected]
    return _without_habits(found, recents, held, now)


def _held(now: datetime) -> dict[str, dict[str, float]]:
    held: dict[str, dict[str, float]] = defaultdict(dict)
    young = Alert.objects.filter(cleared_at=None, raised_at__gt=now - NEW_NORMAL).filter(kind__in=TRAFFIC)
    for slug, kind, baseline in young.values_list("tenant__slug", "kind", "baseline"):
        held[slug][kind] = baseline or 0
    return held


def _without_habits(
    found: Found, recents: dict[str, Reading], held: dict[str, dict[str, float]], now: datetime
) -> Found:
    """Other days are read only for the few tenants that are about to get a new alert."""

    def is_doubtful(tenant: Tenant, finding: AlertFinding) -> bool:
        return finding.kind in signs.MEASURES and finding.kind not in held.get(tenant.slug, {})

    slugs = {tenant.slug for tenant, finding in found if is_doubtful(tenant, finding)}
    window = settings.ALERT_WINDOW_SECONDS
    length = window * BASELINE_WINDOWS
    earlier: dict[str, list[Reading]] = defaultdict(list)
    for then in [now - back for back in HABITS] if slugs else []:
        # The same window, and the stretch on either side of it: no day starts at quite the same minute.
        for end, seconds in ((0, window), (-window, length), (length, length)):
            for slug, reading in figures.readings(then + timedelta(seconds=end), seconds, slugs).items():
                earlier[slug].append(reading)
    return [
        (tenant, finding)
        for tenant, finding in found
        if not (
            is_doubtful(tenant, finding) and signs.is_habit(finding.kind, recents[tenant.slug], earlier[tenant.slug])
        )
    ]
