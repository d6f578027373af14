"""The one place that writes tenants' terms and requests, for one tenant or for a whole import."""

from collections.abc import Iterable

from audit.actions import Entry
from audit.actors import Actor
from audit.bulk import Rows, record_many, reserve_ids
from tenants.actions.drafting import COLUMNS, column
from tenants.models import Membership, Person, Tenant, TenantRequest
from tenants.queries.policy import PolicyFacts
from tenants.terms import Terms

Allowance = Tenant.allowlist.through
Authorship = TenantRequest.authors.through


class Batch:
    """Collects writes, and saves them in a fixed number of queries. Only `save` needs the writers' lock."""

    def __init__(self, wanted: Iterable[Terms], *, actor: Actor, facts: PolicyFacts | None = None) -> None:
        """`wanted` are all the terms that will be written. The people they name are entered if they are new."""
        self.actor, self._facts = actor, facts or PolicyFacts()
        emails = dict.fromkeys(email for terms in wanted for email in (terms.owner, *terms.members))
        self._person_ids = dict(Person.objects.filter(email__in=emails).values_list("email", "pk"))
        self.new_people = [Person(email=email) for email in emails if email not in self._person_ids]
        reserve_ids(self.new_people)
        for person in self.new_people:
            person.set_unusable_password()
            self._person_ids[person.email] = person.pk
        self.records = [Entry("person.added", person) for person in self.new_people]
        self._terms: list[tuple[Tenant, Terms]] = []
        self._authored: list[TenantRequest] = []
        self._narrowed: list[TenantRequest] = []
        self._edited: list[int] = []
        self._rows: list[Rows] = []

    def write_terms(self, tenant: Tenant, terms: Terms) -> None:
        for name in COLUMNS:
            setattr(tenant, name, column(terms, name))
        tenant.owner_id, tenant.group_id = self._person_ids[terms.owner], self._facts.groups.get(terms.group)
        self._terms.append((tenant, terms))

    def write_request(self, request: TenantRequest, terms: Terms, *, reason: str, as_author: bool) -> None:
        """An author may not confirm. Without `as_author`, an open request keeps its requester and reason."""
        group_id = self._facts.groups.get(terms.group)
        request.content, request.approver_id = terms.as_json(), self._person_ids[terms.owner]
        request.joining_id = None if request.tenant.is_approved and request.tenant.group_id == group_id else group_id
        request.batch = None  # Whoever signs a batch expects what was filed in it.
        if as_author or not request.pk:
            request.requested_by, request.reason = self.actor.actor_name, reason
        (self._authored if as_author else self._narrowed).append(request)

    def prepare(self) -> None:
        """Encode the rows. An import does so before it takes the lock."""
        tenants, requests = [tenant for tenant, _ in self._terms], [*self._authored, *self._narrowed]
        self._edited = [tenant.pk for tenant in tenants if tenant.pk]
        reserve_ids([tenant for tenant in tenants if not tenant.pk])
        reserve_ids([request for request in requests if not request.pk])
        for request in requests:
            request.tenant = request.tenant  # Copies the key that a new tenant has just been given.
        models, people = self._facts.models, self._person_ids
        authors = {self.actor.pk, *self.actor.people_behind()} if isinstance(self.actor, Person) else set()
        allowances, members = [], []
        for tenant, terms in self._terms:
            allowed = [models[reference].pk for reference in terms.models if reference in models]
            allowances += [Allowance(tenant_id=tenant.pk, servedmodel_id=pk) for pk in allowed]
            members += [Membership(tenant_id=tenant.pk, person_id=people[email]) for email in terms.members]
        asked = ["content", "approver", "joining", "review", "batch"]
        self._rows = [
            Rows(self.new_people),
            Rows(tenants, updating=[*COLUMNS, "owner", "group", "revision"]),
            Rows(self._authored, updating=[*asked, "requested_by", "reason"]),
            Rows(self._narrowed, updating=asked),
            Rows(allowances),
            Rows(members),
            Rows(
                [Authorship(tenantrequest_id=request.pk, person_id=pk) for request in self._authored for pk in authors],
                ignore_conflicts=True,
            ),
        ]

    def save(self) -> None:
        """The caller holds the lock, and the register is as it was when the batch was started."""
        if not self._rows:
            self.prepare()
        Allowance.objects.filter(tenant_id__in=self._edited).delete()
        Membership.objects.filter(tenant_id__in=self._edited, from_provider=False).delete()
        for rows in self._rows:
            rows.save()
        if self.records:
            record_many(self.actor, self.records)
