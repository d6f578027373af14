"""Tells of what one person is trusted to do alone: appointing people, and asking for another's tenant."""

from collections.abc import Mapping, Sequence

from django.db.models import Model, QuerySet

from audit.models import ChangeRecord
from notices.actions import notify
from notices.queries import people_with, unannounced
from tenants.models import ApiToken, Maintainer, Person, Role, Tenant, TenantRequest
from tenants.queries import approvals
from tenants.queries.people import RECOVERY_ISSUED

_ALWAYS = {
    "automation.added": "added the automation account",
    "person.reactivated": "reactivated",
    "person.unlinked": "let another account at the provider become",
    RECOVERY_ISSUED: "made a sign-in link for",
}
_SOMETIMES = ("person.added", "person.roles_changed", "person.deactivated", "token.issued")


def announce(subjects: Sequence[Model], changes: QuerySet[ChangeRecord]) -> None:
    people = {str(subject.pk): subject for subject in subjects if isinstance(subject, Person)}
    people |= {str(token.pk): token.owner for token in subjects if isinstance(token, ApiToken) and token.owner}
    if people:
        _appointments(people, changes)
    if any(isinstance(subject, TenantRequest) and subject.is_transfer for subject in subjects):
        _transfers_requested()
    if any(isinstance(subject, Tenant) for subject in subjects):
        _transfers_made(changes)
    if any(isinstance(subject, Maintainer) for subject in subjects):
        _maintainers_named(changes)


def _appointments(people: Mapping[str, Person], changes: QuerySet[ChangeRecord]) -> None:
    """`people` are those whom this transaction concerns, by the subject id of its records."""
    for change in changes.filter(action__in=[*_ALWAYS, *_SOMETIMES]).exclude(action="person.added", after={}):
        if (person := people.get(change.subject_id)) and (did := _describe(change, person)):
            notify(
                "access.appointed",
                key=f"access:{change.digest}",
                subject=f"{change.actor} {did} {person}",
                body="One person can do this alone, so the others are told. If you did not expect it, ask them why. "
                f"Reason: {change.reason or 'none given'}",
                url=change.get_absolute_url(),
                people=[
                    reader
                    for reader in {*people_with(Role.SECURITY, Role.AUDITOR), person}
                    if reader.actor_name != change.actor
                ],
            )


def _describe(change: ChangeRecord, person: Person) -> str:
    """Removals are told too, or the other security owners could be removed first and nobody would hear."""
    if change.action == "token.issued":
        return "issued an API token for" if person.is_automation else ""
    if change.action == "person.deactivated":
        return "deactivated" if person.granted_roles else ""
    if change.action in _ALWAYS:
        return _ALWAYS[change.action]
    before, after = (
        {*values.get("granted_roles", ()), *({Role.SECURITY.value} & {*values.get("provider_roles", ())})}
        for values in (change.before, change.after)
    )
    if gained := after - before:
        return f"gave the role {', '.join(sorted(gained))} to"
    return f"took the role {', '.join(sorted(before - after))} from" if before - after else ""


def _maintainers_named(changes: QuerySet[ChangeRecord]) -> None:
    """The owner is told too, in case someone else has used their account."""
    named = changes.filter(action__in=["maintainer.named", "maintainer.changed"])
    digests = dict(named.values_list("subject_id", "digest"))
    for maintainer in Maintainer.objects.filter(pk__in=digests):
        tenant = maintainer.tenant
        approves = ", and approve them in the owner's place" if maintainer.may_approve else ""
        notify(
            "access.maintainer_named",
            key=f"maintainer:{digests[str(maintainer.pk)]}",
            subject=f"{maintainer} is a maintainer of {tenant.name}",
            body=f"{tenant.owner} named them. They can handle its keys and ask for changes{approves}.",
            url=tenant.get_absolute_url(),
            tenant=tenant,
            people=[maintainer.person, tenant.owner],
        )


def _transfers_requested() -> None:
    for request, key in unannounced(approvals.transfers(), "transfer", "pk", "tenant__revision"):
        tenant = request.tenant
        notify(
            "access.transfer_requested",
            key=key,
            subject=f"{tenant.name} is to pass from {tenant.owner} to {request.approver}",
            body=f"{request.requested_by} asked for it. The new owner can issue keys that reach its cache. The present "
            f"owner can approve or reject it, and a second security owner can agree in their place. "
            f"Reason: {request.reason or 'none given'}",
            url=request.get_absolute_url(),
            tenant=tenant,
            people=[tenant.owner],
        )


def _transfers_made(changes: QuerySet[ChangeRecord]) -> None:
    for change in changes.filter(action="request.applied", after__has_keys=["owner", "signed_by"]):
        former = Person.objects.filter(email=change.before["owner"])
        notify(
            "access.transferred",
            key=f"transferred:{change.digest}",
            subject=f"{change.tenant} has passed from {change.before['owner']} to {change.after['owner']}",
            body=f"{change.after['requested_by']} asked for it. Signed by {', '.join(change.after['signed_by'])}.",
            url=change.get_absolute_url(),
            tenant=Tenant.objects.get(slug=change.tenant),
            people=[*former, *people_with(Role.SECURITY)],
        )
