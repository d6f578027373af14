"""Enters or edits many pending tenants at once. The rows and records are those of `request_tenant` and `change_tenant`.

Nothing of a pending tenant reaches a gateway or another tenant, so all can be made ready before the lock is taken.
"""

from collections.abc import Sequence

from django.db.models import Model

from audit.actions import Entry
from audit.actors import Actor
from audit.bulk import Rows, record_many, reserve_ids
from tenants.actions.drafting import COLUMNS, column
from tenants.imports.planning import Step
from tenants.models import Membership, Person, Tenant, TenantRequest
from tenants.queries.policy import Facts

Allowance = Tenant.allowlist.through
Authorship = TenantRequest.authors.through


class PendingTenants:
    def __init__(self, steps: Sequence[Step], facts: Facts, *, actor: Actor, reason: str) -> None:
        self.actor = actor
        emails = dict.fromkeys(email for step in steps for email in (step.wanted.owner, *step.wanted.members))
        person_ids = dict(Person.objects.filter(email__in=emails).values_list("email", "pk"))
        people = [Person(email=email) for email in emails if email not in person_ids]
        reserve_ids(people)
        for person in people:
            person.set_unusable_password()
            person_ids[person.email] = person.pk
        self.new_emails = [person.email for person in people]

        tenants = [_tenant(step, person_ids, facts) for step in steps]
        reserve_ids([tenant for tenant in tenants if tenant.pk is None])
        requests = [_request(step, tenant, actor, reason) for step, tenant in zip(steps, tenants, strict=True)]
        reserve_ids([request for request in requests if request.pk is None])

        self.edited = [step.tenant.pk for step in steps if step.tenant]
        self.entries = [Entry("person.added", person) for person in people]
        allowances: list[Model] = []
        members: list[Model] = []
        for step, tenant, request in zip(steps, tenants, requests, strict=True):
            models = [facts.models[reference] for reference in step.wanted.models if reference in facts.models]
            allowances += [Allowance(tenant_id=tenant.pk, servedmodel_id=model.pk) for model in models]
            members += [Membership(tenant_id=tenant.pk, person_id=person_ids[email]) for email in step.wanted.members]
            if step.tenant:
                self.entries.append(Entry("request.edited", request, reason=reason, **step.waiting))
            else:
                self.entries.append(Entry("tenant.requested", tenant, after=step.wanted.values(), reason=reason))
        authors = [actor.pk] if isinstance(actor, Person) else []
        self.rows = [
            Rows(people),
            Rows(tenants, updating=[*COLUMNS, "owner", "group", "revision"]),
            Rows(requests, updating=["content", "approver", "joining", "requested_by", "reason"]),
            Rows(allowances),
            Rows(members),
            Rows([Authorship(tenantrequest_id=request.pk, person_id=pk) for request in requests for pk in authors]),
        ]

    def save(self) -> None:
        """The caller holds the lock, and has checked that the register is as it was when these were made ready."""
        Allowance.objects.filter(tenant_id__in=self.edited).delete()
        Membership.objects.filter(tenant_id__in=self.edited, from_provider=False).delete()
        if isinstance(self.actor, Person):
            Authorship.objects.filter(tenantrequest__tenant_id__in=self.edited, person=self.actor).delete()
        for rows in self.rows:
            rows.save()
        record_many(self.actor, self.entries)


def _tenant(step: Step, person_ids: dict[str, int], facts: Facts) -> Tenant:
    return Tenant(
        id=step.tenant.pk if step.tenant else None,
        slug=step.slug,
        revision=step.tenant.revision + 1 if step.tenant else 1,
        owner_id=person_ids[step.wanted.owner],
        group_id=facts.groups.get(step.wanted.group),
        **{name: column(step.wanted, name) for name in COLUMNS},
    )


def _request(step: Step, tenant: Tenant, actor: Actor, reason: str) -> TenantRequest:
    return TenantRequest(
        id=step.tenant.request_pk if step.tenant else None,
        tenant=tenant,
        content=step.wanted.as_json(),
        approver_id=tenant.owner_id,
        joining_id=tenant.group_id,
        requested_by=actor.actor_name,
        reason=reason,
    )
