"""Deletes old results. A run itself stays, and so does its last change record, which counts the results by outcome."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from isolation.models import CheckRun, Result, RouteException, Standing
from isolation.probes.findings import ROUTE_CHECKS, Outcome

#: The runs that are pruned each hour, at most. It keeps each pass short.
BATCH = 200


def prune() -> None:
    """Keeps failures, each check's latest verdict, and every run that a baseline, route or exception rests on."""
    now = timezone.now()
    # A fleet leaves a row at every address that it has used. Only one that failed says anything about the next pod.
    departed = Standing.objects.filter(endpoint=None, failed_at=None, failing_since=None, exceptions=None)
    departed.exclude(model__server__source="").filter(checked_at__lt=now - timedelta(days=1)).delete()
    old = CheckRun.objects.filter(finished_at__lt=now - timedelta(days=settings.CHECK_RETENTION_DAYS))
    present = Standing.objects.filter(endpoint__isnull=False)
    old = old.filter(baseline_of=None).exclude(pk__in=present.values("run"))
    old = old.exclude(pk__in=RouteException.objects.filter(ended_at=None).values("run"))
    later = Result.objects.filter(kind=OuterRef("kind"), id__gt=OuterRef("id")).exclude(outcome=Outcome.INCONCLUSIVE)
    on_server = later.filter(server=OuterRef("server"))
    place = {"url": OuterRef("url"), "route": OuterRef("route")}
    # A route stays open through inconclusive runs, on an earlier pass.
    is_open = Exists(present.filter(proven=True, model__server=OuterRef("server"), **place))
    is_replaced = Exists(on_server.filter(tenant=None, model=OuterRef("model"), **place))
    superseded = (
        Q(kind__in=ROUTE_CHECKS) & (Q(outcome=Outcome.INCONCLUSIVE) | ~is_open | is_replaced)
        | Exists(on_server.filter(tenant=OuterRef("tenant")))
        | Q(server=None) & Exists(later.filter(tenant=OuterRef("tenant")))
        | Q(tenant=None) & ~Q(kind__in=ROUTE_CHECKS) & Exists(on_server.filter(tenant=None))
        | Q(tenant=None, server=None) & Exists(later.filter(tenant=None, server=None, url=OuterRef("url")))
    )
    expired = Result.objects.filter(superseded, run__in=old).exclude(outcome=Outcome.FAILED)
    for run in expired.order_by().values_list("run", flat=True).distinct()[:BATCH]:
        with transaction.atomic():
            expired.filter(run=run).delete()
            CheckRun.objects.filter(pk=run).update(pruned_at=now)
