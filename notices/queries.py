from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.db.models import (
    Count,
    Exists,
    F,
    Max,
    Min,
    Model,
    OuterRef,
    Prefetch,
    Q,
    QuerySet,
    Subquery,
    TextField,
    Value,
)
from django.db.models.functions import Cast, Coalesce, Concat
from django.utils import timezone

from audit.models import ChangeRecord
from notices.models import ChangeFeed, Delivery, Notice, Webhook
from tenants.models import Person, Role
from web.attention import MAX_ITEMS

M = TypeVar("M", bound=Model)

#: Failures in a row, which take a little over a minute.
OUTAGE_ATTEMPTS = 3
#: A change feed that is further behind than this is on the overview.
FEED_LAG = timedelta(minutes=1)


def people_with(*roles: Role) -> list[Person]:
    held = Q(granted_roles__overlap=list(roles)) | Q(provider_roles__overlap=list(roles))
    return list(Person.objects.filter(held, is_active=True, is_automation=False))


def notices_for(viewer: Person) -> QuerySet[Notice]:
    """People without a role see their tenants' notices and those sent to them, but not who else got one."""
    notices = Notice.objects.select_related("tenant")
    deliveries = Delivery.objects.select_related("person", "webhook").order_by("person__email", "webhook__name")
    if not viewer.sees_all:
        deliveries = deliveries.filter(person=viewer)
        # Once someone has lost a role or a tenant, they can no longer read the notices that came with it.
        personal = Q(tenant=None, topic__in=["approval.digest", "credential.token_expiring"])
        sent_to_viewer = Exists(Delivery.objects.filter(notice=OuterRef("pk"), person=viewer))
        notices = notices.filter(Q(tenant__slug__in=viewer.tenant_slugs) | personal & Q(sent_to_viewer))
    return notices.prefetch_related(Prefetch("deliveries", deliveries))


def webhooks_in_use() -> QuerySet[Webhook]:
    """Each with the outcome of its latest attempt."""
    latest = Delivery.objects.filter(webhook=OuterRef("pk"), tried_at__isnull=False).order_by("-tried_at")
    outcome: dict[str, Any] = {
        "last_tried_at": Coalesce("feed__tried_at", Subquery(latest.values("tried_at")[:1])),
        "last_error": Coalesce("feed__error", Subquery(latest.values("error")[:1])),
        "changes_after": F("feed__position"),
        "changes_waiting": _newest_change() - F("feed__position"),
    }
    return Webhook.objects.filter(removed_at=None).select_related("tenant").annotate(**outcome)


def feeds_behind() -> QuerySet[Any]:
    """Each with the number of records `waiting`, and the time of the oldest as `since`."""
    following = ChangeRecord.objects.filter(number__gt=OuterRef("position")).order_by("number")
    feeds = ChangeFeed.objects.filter(webhook__removed_at=None).select_related("webhook")
    return feeds.annotate(waiting=_newest_change() - F("position"), since=Subquery(following.values("at")[:1])).filter(
        waiting__gt=0
    )


def lagging_feeds() -> QuerySet[Any]:
    """Whatever the cause: the receiver, a backlog, or a worker that is down."""
    return feeds_behind().filter(since__lt=timezone.now() - FEED_LAG).order_by("since")


def _newest_change() -> Subquery:
    return Subquery(ChangeRecord.objects.order_by("-number").values("number")[:1])


def failed_deliveries() -> QuerySet[Delivery]:
    return Delivery.objects.filter(status=Delivery.Status.FAILED)


def retriable_deliveries() -> QuerySet[Delivery]:
    """Those that were given up, and those that have failed and wait for their next attempt."""
    return Delivery.objects.filter(Q(status=Delivery.Status.FAILED) | Q(status=Delivery.Status.QUEUED, attempts__gt=0))


@dataclass(frozen=True)
class Outage:
    """A webhook, or the mail server, that deliveries are waiting for."""

    receiver: str
    error: str
    since: datetime
    waiting: int
    next_attempt_at: datetime


def outages() -> list[Outage]:
    """The longest first. A failure that the first retries may still mend is none yet."""
    failing = retriable_deliveries().filter(status=Delivery.Status.QUEUED)
    receivers = (
        failing.values("webhook", "webhook__name")
        .annotate(since=Min("notice__created_at"), waiting=Count("*"), due=Min("due_at"), tries=Max("attempts"))
        .filter(tries__gte=OUTAGE_ATTEMPTS)
        .order_by("since")[:MAX_ITEMS]
    )
    found: list[Any] = list(receivers)
    latest = failing.order_by("webhook", "-tried_at").distinct("webhook").values_list("webhook", "error")
    errors = dict(latest) if found else {}
    return [
        Outage(
            f"the webhook {row['webhook__name']}" if row["webhook"] else "the mail server",
            errors.get(row["webhook"], ""),
            *(row["since"], row["waiting"], row["due"]),
        )
        for row in found
    ]


def unannounced(rows: QuerySet[M], prefix: str, *fields: str) -> list[tuple[M, str]]:
    """The rows that have no notice yet, each with its key."""
    parts = [part for field in fields for part in (Value(":"), Cast(field, TextField()))]
    keyed: Any = rows.annotate(notice_key=Concat(Value(prefix), *parts, output_field=TextField()))
    announced = Notice.objects.filter(key=OuterRef("notice_key"))
    return [(row, row.notice_key) for row in keyed.filter(~Exists(announced))]
