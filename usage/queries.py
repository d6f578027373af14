"""Reads of the ledger and of alerts."""

from collections.abc import Collection
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db.models import OuterRef, QuerySet, Subquery, Sum, Value
from django.db.models.functions import Coalesce, Collate
from django.utils import timezone

from gateway.contract import Spend
from tenants.models import Key, Person, Tenant
from usage.models import (
    AMOUNTS,
    STATEMENT_ORDER,
    Alert,
    FunderTotal,
    Heartbeat,
    HourTotal,
    MonthTotal,
    UsageLine,
)
from usage.months import Month

SUMS = {name: Sum(name, default=0) for name in AMOUNTS}


def totals_in(month: Month) -> QuerySet[MonthTotal]:
    return MonthTotal.objects.filter(month=month.first_day)


def usage_of(tenant: Tenant, month: Month) -> dict[str, Any]:
    totals = totals_in(month).filter(tenant=tenant.slug).aggregate(**SUMS)
    return {"month": month, "budget": tenant.budget, **totals}


def usage_by_key(tenant: Tenant, month: Month) -> list[dict[str, Any]]:
    """A row for each key and model, the most expensive first. `key_name` is None for a key that the register lacks."""
    name = Subquery(Key.objects.filter(pk=OuterRef("key"), tenant=tenant).values("name"))
    rows = totals_in(month).filter(tenant=tenant.slug).order_by("-cost", "-requests", "pk")
    return list(rows.values("key", "server", "model", *AMOUNTS, key_name=name))


def hours_of(tenant: Tenant, month: Month) -> QuerySet[HourTotal]:
    return HourTotal.objects.filter(tenant=tenant.slug, hour__gte=month.start, hour__lt=month.end).order_by(
        "hour", "pk"
    )


def usage_lines(month: Month) -> QuerySet[UsageLine]:
    """Of all tenants, in the statement's order, with the `name` and `kind` that its other lines have."""
    # In the slug's own collation, or its index would not be used.
    name = Subquery(Tenant.objects.filter(slug=Collate(OuterRef("tenant"), "default")).order_by().values("name"))
    lines = UsageLine.objects.filter(month=month.first_day).order_by(*STATEMENT_ORDER)
    return lines.annotate(name=Coalesce(name, "tenant"), kind=Value("usage"))


def funder_totals(month: Month, funders: Collection[str]) -> dict[str, Decimal]:
    return dict(FunderTotal.objects.filter(month=month.first_day, funder__in=funders).values_list("funder", "amount"))


def metered_total(month: Month) -> Decimal:
    return Decimal(FunderTotal.objects.filter(month=month.first_day).aggregate(all=Sum("amount", default=0))["all"])


def spend_in(month: Month) -> Spend:
    """What gateways rebuild their budget counters from. A key's spend counts for the keys that replaced it too."""
    totals = totals_in(month).filter(cost__gt=0)
    account = Subquery(Key.objects.filter(pk=OuterRef("key")).values("account"))
    by_account = totals.annotate(account=account).values_list("account").annotate(Sum("cost"))
    tenants: dict[str, Decimal] = dict(totals.values_list("tenant").annotate(Sum("cost")))
    return Spend(str(month), tenants, {str(account): cost for account, cost in by_account if account})


def spent_this_month(slugs: Collection[str]) -> dict[str, Decimal]:
    spent = dict(totals_in(Month.now()).filter(tenant__in=slugs).values_list("tenant").annotate(Sum("cost")))
    return {slug: spent.get(slug, Decimal(0)) for slug in slugs}


def alerts_for(viewer: Person) -> QuerySet[Alert]:
    alerts = Alert.objects.select_related("tenant")
    return alerts if viewer.sees_all else alerts.filter(tenant__slug__in=viewer.tenant_slugs)


def alerting_problem() -> str:
    """Why alerts cannot be raised at present, if they cannot."""
    last = Heartbeat.objects.filter(job=Heartbeat.Job.ALERTS).first()
    if last and timezone.now() - last.at > timedelta(seconds=max(5 * settings.ALERT_SECONDS, 120)):
        return "The job that looks for alerts has stopped. An operator should check the slow worker and the scheduler."
    return f"Only budgets are being monitored. {last.problem}" if last and last.problem else ""
