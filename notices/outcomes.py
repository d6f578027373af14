"""Tells those who asked for something how it ended, and why."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from django.db.models import Model, Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from audit.models import ChangeRecord
from notices.actions import notify_each
from notices.announcements import MAIL_WINDOW, MAX_MAILS, Draft
from notices.models import Delivery, Notice
from tenants.actions.placing import SHARING
from tenants.models import Maintainer, Person, Tenant, TenantRequest
from tenants.queries.outcomes import STATES, Outcome, outcomes_of

#: Signing a batch would otherwise mail whoever filed it twice for each tenant.
GOOD_NEWS = ("outcome.approved", "outcome.live")


def announce(subjects: Sequence[Model], changes: QuerySet[ChangeRecord]) -> None:
    slugs = {subject.tenant_slug for subject in subjects if isinstance(subject, TenantRequest)}
    slugs |= {subject.slug for subject in subjects if isinstance(subject, Tenant) and subject.is_approved}
    if not slugs:
        return
    ending = Q(action__in=[*STATES, "tenant.live", "request.held"]) | Q(
        action="request.edited", actor=SHARING.actor_name
    )
    if endings := list(changes.filter(ending, tenant__in=slugs)):
        notify_each(list(_within_limit(list(_drafts(endings)))))


def _drafts(changes: Sequence[ChangeRecord]) -> Iterator[Draft]:
    slugs = {change.tenant for change in changes}
    requests = TenantRequest.objects.filter(tenant__slug__in=slugs).order_by("tenant_id", "-pk").distinct("tenant_id")
    loaded = requests.select_related("tenant__owner").prefetch_related("authors")
    latest = {request.tenant.slug: request for request in loaded}
    maintainers = set(Maintainer.objects.filter(tenant__slug__in=slugs).values_list("tenant", "person"))
    outcomes = outcomes_of([change for change in changes if change.action in STATES])
    for change in changes:
        if request := latest.get(change.tenant):
            tenant, notice = request.tenant, _notice(change, request, outcomes)
            notice.key, notice.tenant = f"outcome:{change.digest}", tenant
            authors = [one for one in request.authors.all() if one.sees_all or (tenant.pk, one.pk) in maintainers]
            yield notice, [person for person in {tenant.owner, *authors} if person.actor_name != change.actor]


def _notice(change: ChangeRecord, request: TenantRequest, outcomes: Mapping[ChangeRecord, Outcome]) -> Notice:
    tenant, url = request.tenant, request.tenant.get_absolute_url()
    if change.action == "tenant.live":
        body = "Issue a key, and paste one of the snippets on its Connect page."
        url = reverse("tenants:connect", args=[tenant.slug])
        return Notice(topic="outcome.live", subject=f"{tenant.name} is live", body=body, url=url)
    if change.action == "request.held":
        body = f"{change.reason} Its present models keep serving, and the change then applies by itself."
        return Notice(
            topic="outcome.held", subject=f"The change to {tenant.name} is signed, and waits", body=body, url=url
        )
    if change.actor == SHARING.actor_name and change.action in ("request.edited", "request.withdrawn"):
        rest = " The rest of the request waits, and must be signed afresh." if request.state == "open" else ""
        body = change.reason + rest
        return Notice(topic="outcome.declined", subject=f"{tenant.name} cannot join the group", body=body, url=url)
    outcome = outcomes[change]
    what = (
        f"change to {tenant.name}" if tenant.salt_id and change.action != "tenant.approved" else f"tenant {tenant.name}"
    )
    body = f"{outcome.state.capitalize()} by {outcome.by}. Reason: {outcome.reason or 'none given'}"
    if change.action == "tenant.approved":
        body += "\n\nIt is being set up and checked. You will be told when it is live."
    return Notice(topic=f"outcome.{outcome.state}", subject=f"The {what} was {outcome.state}", body=body, url=url)


def _within_limit(drafts: Sequence[Draft]) -> Iterator[Draft]:
    """Beyond the limit good news is only shown in the portal. Bad news is always mailed."""
    people = {person for _, readers in drafts for person in readers}
    recent = Delivery.objects.filter(person__in=people, notice__created_at__gt=timezone.now() - MAIL_WINDOW)
    sent = Counter(recent.filter(notice__topic__in=GOOD_NEWS).values_list("person", flat=True))
    for notice, readers in drafts:
        mailed: list[Person] = readers
        if notice.topic in GOOD_NEWS:
            mailed = [person for person in readers if sent[person.pk] < MAX_MAILS]
            sent.update(person.pk for person in mailed)
        yield notice, mailed
