"""Who is told what. Each notice goes out once, and only if the transaction that caused it commits."""

from django.urls import reverse

from isolation.models import Release, Result, Standing
from notices.actions import notify
from tenants.models import DutyKind, Person
from tenants.queries.duties import holder_of


def route_closed(standing: Standing, reason: str) -> None:
    notify(
        "isolation.route_closed",
        key=f"route-closed:{standing.pk}:{standing.checked_at.isoformat()}",
        subject=f"The route {standing} is closed at {standing.url}",
        body=f"{reason}\nTenants get a 403 unless another endpoint serves it. It reopens when a check of it passes.",
        url=standing.run.get_absolute_url(),
        people=_holders(DutyKind.RETESTING, DutyKind.MONITORING),
    )


def endpoint_failed(standing: Standing) -> None:
    """One notice for an endpoint, however many of its models and routes fail for the same cause."""
    failing = Standing.objects.filter(endpoint=standing.endpoint, failing_since__isnull=False)
    since = min(filter(None, failing.values_list("failing_since", flat=True)))
    notify(
        "isolation.route_closed",
        key=f"endpoint-failed:{standing.endpoint_id}:{since}",
        subject=f"An endpoint of {standing.model.server} failed its isolation checks",
        body=(
            f"{standing.url}, {standing.route} of {standing.model.name}: {standing.summary}\n"
            "Its other models and routes are being checked again. What fails is closed at this endpoint, "
            "and reopens by itself once it is mended."
        ),
        url=standing.run.get_absolute_url(),
        people=_holders(DutyKind.RETESTING, DutyKind.MONITORING),
    )


def endpoint_unanswered(standing: Standing) -> None:
    notify(
        "isolation.route_closed",
        key=f"endpoint-unanswered:{standing.endpoint_id}:{standing.checked_at:%Y-%m-%dT%H}",
        subject=f"An endpoint of {standing.model.server} is closed, as it does not answer probes",
        body=f"{standing.url}: {standing.summary}\nIt reopens by itself once it answers and passes.",
        url=reverse("isolation:board"),
        people=_holders(DutyKind.RETESTING, DutyKind.MONITORING),
    )


def check_failed(result: Result, since: Result | None) -> None:
    """`since` is the last result of that check that was no failure, so one that goes on failing is told once."""
    subject = result.tenant or result.server or "the gateways"
    notify(
        "isolation.check_failed",
        key=f"check-failed:{result.kind}:{result.server_id}:{result.tenant_id}:{since.pk if since else 0}",
        subject=f"The check of {result.get_kind_display()} failed for {subject}",
        body=f"{result.summary}\n{result.next_step}",
        url=result.get_absolute_url(),
        people=_holders(DutyKind.RETESTING, DutyKind.MONITORING),
    )


def review_opened(release: Release) -> None:
    notify(
        "isolation.release_review",
        key=f"release-review:{release.pk}",
        subject=f"{release} needs a release review",
        body="Its checks are being run again. New routes and fields stay closed until the review is signed.",
        url=release.get_absolute_url(),
        people=_holders(DutyKind.RELEASE_REVIEW),
    )


def _holders(*duties: DutyKind) -> list[Person]:
    return [holder for duty in duties if (holder := holder_of(duty))]
