"""The notices of `audit` and `tenants`, which are below this app. `audit.actions.announce` calls it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache

from django.db.models import F, Model, Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from audit.models import ChainCheck, ChangeRecord, Checkpoint
from notices.actions import notify, notify_each
from notices.models import Delivery, Notice
from notices.queries import people_with
from tenants.models import Person, Role, Signature, Tenant, TenantRequest
from tenants.permissions import stands_in
from tenants.queries import approvals
from tenants.queries.register import sharing_with
from web.subqueries import among

#: Whoever is asked for more signatures than this within the window, as by an import, gets one mail for the rest.
MAX_MAILS = 10
MAIL_WINDOW = timedelta(minutes=5)

_REQUEST_FIELDS = (
    *("approver", "joining", "requested_by", "reason", "review"),
    *("tenant__slug", "tenant__name", "tenant__status", "tenant__revision"),
)

Draft = tuple[Notice, list[Person]]


def announce(subjects: Sequence[Model], changes: QuerySet[ChangeRecord]) -> None:
    tenants = set()
    for subject in subjects:
        match subject:
            case Tenant():
                tenants.add(subject.pk)
            case TenantRequest():
                tenants.add(subject.tenant_id)
            case Checkpoint():
                _checkpoint_signed(subject)
            case ChainCheck() if subject.first_bad is not None:
                _chain_broken(subject)
    if tenants:
        # A change to a group also raises the revision of those who ask to join it.
        _ask_for_signatures(approvals.open_requests().filter(among("tenant", tenants) | Q(joining__isnull=False)))


def _chain_broken(check: ChainCheck) -> None:
    notify(
        "checkpoint.chain_broken",
        key=f"chain:{check.first_bad}:{check.head}",
        subject=f"The chain of change records is broken at record {check.first_bad}",
        body=f"{check.problem} Unless a backup was restored, treat the database as tampered with.",
        url=reverse("audit:chain"),
        people=people_with(Role.SECURITY, Role.AUDITOR),
    )


def _checkpoint_signed(checkpoint: Checkpoint) -> None:
    notify(
        "checkpoint.signed",
        key=f"checkpoint:{checkpoint.digest}",
        subject=f"Signed checkpoint of change record {checkpoint.number}",
        body="Keep the next line where Saltern's administrators cannot alter it. Submitted later, it proves "
        f"whether the records up to this one are unchanged.\n\n{checkpoint.line}",
        url=reverse("audit:chain"),
        people=people_with(Role.AUDITOR),
    )


def _new_requests(requests: QuerySet[TenantRequest]) -> dict[int, str]:
    """The key of each whose present revision has no notice. Not an anti-join, which is quadratic after an import."""
    keys = {pk: f"approval:{pk}:{revision}" for pk, revision in requests.values_list("pk", "tenant__revision")}
    announced = set(Notice.objects.filter(among("key", keys.values())).values_list("key", flat=True))
    return {pk: key for pk, key in keys.items() if key not in announced}


def _ask_for_signatures(concerned: QuerySet[TenantRequest]) -> None:
    if not (keys := _new_requests(concerned)):
        return
    found = approvals.open_requests().filter(among("pk", keys))
    # An import has thousands, and every other writer is waiting, so read no more of each than its notice needs.
    slim = found.select_related(None).select_related("tenant").only(*_REQUEST_FIELDS)
    requests = [(request, keys[request.pk]) for request in slim]
    signers = _signers(found)
    asked = Counter(person for request, _ in requests for person in signers[request.pk])
    recent = Delivery.objects.filter(
        among("person", [person.pk for person in asked]), notice__created_at__gt=timezone.now() - MAIL_WINDOW
    )
    sent = Counter(recent.filter(notice__topic__startswith="approval.").values_list("person", "notice__topic"))
    totals = {person: count + sent[person.pk, "approval.waiting"] for person, count in asked.items()}
    digested = {person for person in asked if sent[person.pk, "approval.digest"]}
    flooded = {person for person in asked if totals[person] > MAX_MAILS} | digested

    drafts = [
        (_waiting(request, key), [person for person in signers[request.pk] if person not in flooded])
        for request, key in requests
    ]
    for person in flooded - digested:
        digest = Notice(
            topic="approval.digest",
            key=f"digest:{person.pk}:{requests[0][1]}",
            subject=f"{totals[person]:,} new requests wait for the signature of {person}",
            body="They came in together, so they and any that follow in the next minutes are not mailed one by one.",
            url=reverse("tenants:approvals"),
        )
        drafts.insert(0, (digest, [person]))
    notify_each([*_sharing([request for request, _ in requests]), *drafts])


def _signers(requests: QuerySet[TenantRequest]) -> dict[int, list[Person]]:
    """By the request's id."""
    approvers = dict(requests.values_list("pk", "approver"))
    people = Person.objects.filter(among("pk", set(approvers.values()))).in_bulk()
    signers = {pk: [people[approver]] for pk, approver in approvers.items()}
    for person in people_with(Role.SECURITY):
        for pk in signers.keys() - set(requests.filter(approvals.involving(person)).values_list("pk", flat=True)):
            signers[pk].append(person)
    for request in (
        requests.filter(tenant__maintainers__may_approve=True)
        .distinct()
        .prefetch_related("tenant__maintainers__person")
    ):
        maintainers = [maintainer.person for maintainer in request.tenant.maintainers.all()]
        signers[request.pk] += [person for person in maintainers if stands_in(person, request)]
    given = Signature.objects.filter(request__in=requests.values("pk"), revision=F("request__tenant__revision"))
    for pk, signer in given.filter(voided_at=None, partner=None).values_list("request", "person"):
        signers[pk] = [person for person in signers[pk] if person.pk != signer]
    return signers


def _waiting(request: TenantRequest, key: str) -> Notice:
    return Notice(
        topic="approval.waiting",
        key=key,
        subject=f"The {request.kind} of {request.tenant.name} waits for signatures",
        body=f"{request.requested_by} asked for it. Reason: {request.review or request.reason or 'none given'}",
        url=request.get_absolute_url(),
        tenant_id=request.tenant_id,
    )


def _sharing(requests: Sequence[TenantRequest]) -> Iterator[Draft]:
    members = cache(lambda group: list(sharing_with(Tenant(), group)))
    for request in requests:
        for partner in members(request.joining.name) if request.joining else ():
            notice = Notice(
                topic="approval.sharing",
                key=f"sharing:{request.pk}:{request.tenant.revision}:{partner.pk}",
                subject=f"{request.tenant.name} asks to share a cache with {partner.name}",
                body=f"Its slug is {request.tenant.slug}, and its owner {request.approver}. Tenants that share a cache "
                "can learn each other's prompts. It happens only if you agree.",
                url=reverse("tenants:sharing-request", args=[partner.slug, request.pk]),
                tenant=partner,
            )
            yield notice, [partner.owner]
