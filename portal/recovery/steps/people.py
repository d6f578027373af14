"""People who left or lost a role, and webhooks that were removed. Only Vault's journal knows of these."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django.utils import timezone

from audit.actions import record, update
from audit.actors import Actor
from audit.models import ChangeRecord
from notices.actions import remove_webhook
from notices.models import Webhook
from portal.recovery.evidence import VAULT, Evidence
from portal.recovery.steps import Step
from tenants.actions import maintainers
from tenants.actions.voiding import void_lapsed_signatures
from tenants.models import Maintainer, Membership, Person


def people(evidence: Evidence) -> Iterator[Step]:
    known = evidence.of("person")
    # A restore resets the sequence, so someone added since can have the id of someone who was lost.
    newcomers = ChangeRecord.objects.filter(action="person.added", at__gte=evidence.noticed_at)
    for person in Person.objects.filter(pk__in=known).exclude(pk__in=[int(change.subject_id) for change in newcomers]):
        values = known[str(person.pk)].values
        if person.is_active and values.get("is_active") is False:
            gone = {"is_active": False, "deactivated_at": timezone.now()}
            yield Step("Person", person.email, "Deactivate", VAULT, partial(_set, person, "person.deactivated", gone))
        for name in ("granted_roles", "provider_roles"):
            held = getattr(person, name)
            if lost := [role for role in held if role not in values.get(name, held)]:
                run = partial(_set, person, "person.roles_changed", {name: [role for role in held if role not in lost]})
                yield Step("Person", person.email, f"Take away the role {', '.join(lost)}", VAULT, run)
        if person.subject and values.get("subject", person.subject) != person.subject:
            run = partial(_set, person, "person.unlinked", {"issuer": "", "subject": ""})
            yield Step("Person", person.email, "Unlink their account at the provider", VAULT, run)
    for name, fact in evidence.of("member").items():
        slug, _, email = name.partition(" ")
        rows = Membership.objects.filter(tenant__slug=slug, person__email=email, from_provider=True)
        for membership in rows if fact.values["removed"] else ():
            yield Step("Person", email, f"Remove from {slug}", VAULT, partial(_remove, membership), slug)
    yield from _maintainers(evidence)


def webhooks(evidence: Evidence) -> Iterator[Step]:
    for webhook in Webhook.objects.filter(pk__in=evidence.of("webhook"), removed_at=None):
        yield Step("Webhook", webhook.name, "Remove", VAULT, partial(remove_webhook, webhook))


def _maintainers(evidence: Evidence) -> Iterator[Step]:
    known = evidence.of("maintainer")
    for maintainer in Maintainer.objects.filter(pk__in=known).select_related("tenant", "person"):
        values, slug = known[str(maintainer.pk)].values, maintainer.tenant.slug
        row = Maintainer.objects.filter(pk=maintainer.pk)
        step = partial(Step, "Person", str(maintainer), source=VAULT, tenant=slug)
        if values.get("removed_at"):
            yield step(f"Remove as a maintainer of {slug}", run=partial(maintainers.remove_all, row))
        elif maintainer.may_approve and not values.get("may_approve", True):
            yield step(f"Stop them approving for {slug}", run=partial(maintainers.set_may_approve, maintainer, False))


def _set(person: Person, action: str, values: dict[str, Any], *, actor: Actor, reason: str) -> None:
    record(actor, action, person, reason=reason, **update(person, **values))
    void_lapsed_signatures(person, actor=actor, reason=reason)


def _remove(membership: Membership, *, actor: Actor, reason: str) -> None:
    before = {"member": membership.person}
    record(actor, "member.removed", membership, before=before, reason=reason, tenant=membership.tenant.slug)
    membership.delete()
