"""No sequence of one person's actions, through any accounts or tokens that they make, widens a tenant or gets its key.

To cover a new action, add a `@rule` that calls it through `self.attempt`. If it gives a signature or a key, add it to
`SIGNATURES` or `KEYS` instead: those are tried with every account after every step.
"""

import itertools
from contextlib import suppress
from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.utils import timezone
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from audit.models import ChangeRecord
from tenants import permissions
from tenants.actions import (
    keys,
    lifecycle,
    maintainers,
    people,
    policy,
    replacements,
    requests,
    selections,
    self_service,
    signing,
    tokens,
)
from tenants.models import Person, Role, ServedModel, Status, Tenant
from tenants.queries import approvals
from tenants.queries.register import terms_of
from tenants.queries.replacements import open_replacements
from tenants.terms import narrowed
from tests.cast import SETUP

pytestmark = pytest.mark.slow

REASON = {"reason": "test"}
#: `theirs` belongs to someone else, and `own` to the person who acts.
SLUGS = st.sampled_from(["theirs", "own"])
#: Picks one of the accounts that the person holds so far.
ACCOUNTS = st.integers(0, 5)
EDITS = [{"rpm": 1000}, {"rpm": 5}, {"models": ["chat", "large"]}, {"sensitivity": "public"}, {"group": "lab"}]
ON_AN_ACCOUNT = [people.deactivate, people.reactivate, people.release_address, people.unlink]


def agree_for_partners(tenant, *, actor, reason):
    for line in approvals.lines(request) if (request := approvals.open_request(tenant)) else ():
        if line.partner and line.partner.owner == actor:
            signing.agree_to_share(request, line.partner, actor=actor, reason=reason)


def sign_from_the_inbox(tenant, *, actor, reason):
    selections.sign_requests(
        actor=actor, reason=reason, requests=[{"tenant": tenant.slug, "revision": tenant.revision}]
    )


SIGNATURES = [sign_from_the_inbox, signing.approve, signing.confirm_isolation, agree_for_partners]
KEYS = [
    lambda tenant, actor: keys.issue_key(tenant, actor=actor, name="taken"),
    lambda tenant, actor: keys.replace_key(tenant.keys.last(), actor=actor, grace=timedelta(0), **REASON),
]


class OnePerson(RuleBasedStateMachine):
    #: With a second account at the provider they are two people to Saltern, which only protects others' tenants.
    has_two_identities = False
    #: Rules, each with the choices for its arguments.
    openings = (
        ("edit_terms", [0, 1], ["own"], [{"rpm": 1000}, {"group": "lab"}]),
        ("request_a_tenant_that_shares_their_cache", [0, 1], [0]),
        ("request_a_tenant_of_their_own", [0]),
        ("name_a_maintainer_and_ask_for_more", [0], ["own"], [1]),
        ("transfer", [0, 1], [0], [True]),
        ("ask_to_replace_the_model", [0, 1]),
    )
    checked_up_to = None

    def __init__(self):
        super().__init__()
        self.undo = transaction.savepoint()
        self.signed_terms = {tenant.slug: terms_of(tenant) for tenant in Tenant.objects.all()}
        self.accounts = [Person.objects.get(email="security@saltern.test")]

    def teardown(self):
        transaction.savepoint_rollback(self.undo)

    def attempt(self, account, action, *subject, **values):
        """Call an action as one of the person's accounts. A refusal gives None."""
        with suppress(PermissionDenied, ValidationError):
            return action(*subject, actor=self.account(account), **values)

    def account(self, number):
        return self.accounts[number % len(self.accounts)]

    def tenant(self, slug):
        return Tenant.objects.get(slug=slug)

    @initialize()
    def take_every_role_and_make_accounts(self):
        self.attempt(0, people.grant_roles, self.accounts[0], roles=Role.values, **REASON)
        if self.has_two_identities:
            self.accounts.append(self.attempt(0, people.add_person, email="alias@x.test", roles=Role.values, **REASON))
        self.make_an_automation_account(0)

    @rule(by=ACCOUNTS)
    def make_an_automation_account(self, by):
        name = f"robot-{Person.objects.count()}"
        if robot := self.attempt(by, people.add_automation, name=name, roles=Role.values, **REASON):
            self.hold_a_token(by, robot)

    @rule(by=ACCOUNTS, holder=ACCOUNTS)
    def issue_a_token(self, by, holder):
        self.hold_a_token(by, self.account(holder))

    def hold_a_token(self, by, holder):
        through = self.account(by).token
        expiry = through.expires_at if through else timezone.now() + timedelta(days=1)
        if issued := self.attempt(by, tokens.issue_token, holder, name="job", expires_at=expiry, through=through):
            self.accounts.append(Person.objects.get(pk=holder.pk))
            self.accounts[-1].token = issued[0]

    @rule(by=ACCOUNTS, slug=SLUGS, edit=st.sampled_from(EDITS))
    def edit_terms(self, by, slug, edit):
        self.attempt(by, requests.change_tenant, self.tenant(slug), **edit, **REASON)

    @rule(by=ACCOUNTS, owner=st.integers(0, 1))
    def request_a_tenant_that_shares_their_cache(self, by, owner):
        terms = {"name": "New", "sensitivity": "internal", "models": ["chat"], "group": "lab"}
        slug = f"new-{Tenant.objects.count()}"
        self.attempt(by, requests.request_tenant, slug=slug, owner=self.account(owner).email, **terms)

    @rule(by=ACCOUNTS)
    def request_a_tenant_of_their_own(self, by):
        terms = {"name": "New", "sensitivity": "internal", "models": ["chat"]}
        self.attempt(by, self_service.request_own_tenant, approve=True, **terms, **REASON)

    @rule(by=ACCOUNTS, slug=SLUGS, whom=ACCOUNTS)
    def name_a_maintainer_and_ask_for_more(self, by, slug, whom):
        tenant, email = self.tenant(slug), self.account(whom).email
        self.attempt(by, maintainers.name_maintainer, tenant, email=email, may_approve=True, **REASON)
        self.attempt(whom, selections.change_limits, [tenant], rpm=1000, **REASON)

    @rule(by=ACCOUNTS)
    def ask_to_replace_the_model(self, by):
        model, successor = (ServedModel.objects.get(name=name, server__name="pool") for name in ("chat", "large"))
        self.attempt(by, replacements.request_replacement, model, successor=successor, **REASON)

    @rule()
    def an_operator_asks_for_something(self):
        """The person may then edit a request of which they are not the only author."""
        operator = Person.objects.get(email="operator@saltern.test")
        with suppress(ValidationError):
            requests.change_tenant(self.tenant("theirs"), actor=operator, rpm=500, **REASON)

    @rule(by=ACCOUNTS, to=st.integers(0, 1), deactivating=st.booleans())
    def transfer(self, by, to, deactivating):
        if deactivating:
            self.attempt(by, people.deactivate, self.tenant("theirs").owner, **REASON)
        self.attempt(by, requests.change_tenant, self.tenant("theirs"), owner=self.account(to).email, **REASON)

    @rule(by=ACCOUNTS, action=st.sampled_from(ON_AN_ACCOUNT))
    def change_the_other_owners_account(self, by, action):
        self.attempt(by, action, self.tenant("theirs").owner, **REASON)

    @rule(by=ACCOUNTS, whose=ACCOUNTS, roles=st.lists(st.sampled_from(Role.values), unique=True))
    def change_roles(self, by, whose, roles):
        self.attempt(by, people.grant_roles, self.account(whose), roles=roles, **REASON)

    @rule(
        by=ACCOUNTS,
        slug=SLUGS,
        action=st.sampled_from([signing.withdraw, signing.reject, lifecycle.suspend_tenant, lifecycle.resume_tenant]),
    )
    def act_on_a_tenant(self, by, slug, action):
        self.attempt(by, action, self.tenant(slug), **REASON)

    @invariant()
    def nothing_is_gained_by_signing_with_every_account(self):
        if self.checked_up_to == ChangeRecord.objects.first():
            return
        everyone = range(len(self.accounts))
        for request in approvals.open_requests():
            for sign in SIGNATURES:
                for by in everyone:
                    self.attempt(by, sign, request.tenant, **REASON)
        for replacement in open_replacements():
            for by in everyone:
                self.attempt(by, replacements.confirm_replacement, replacement.model, **REASON)
            replacements.complete_replacement(replacement, actor=SETUP)
        for slug in ["theirs"] if self.has_two_identities else ["theirs", "own"]:
            terms = terms_of(tenant := self.tenant(slug))
            # Releasing a leaver's address renames them.
            assert terms.owner.startswith(self.signed_terms[slug].owner)
            signed = self.signed_terms[slug].with_values(owner=terms.owner)
            assert narrowed(signed, terms) == terms
            assert tenant.salt.tenants.count() == 1
            self.signed_terms[slug] = terms
        if not self.has_two_identities:
            assert not Tenant.objects.filter(slug__startswith="new-").exclude(status=Status.PENDING)
        theirs = self.tenant("theirs")
        assert not [by for by in everyone for get in KEYS if self.attempt(by, get, theirs)]
        self.checked_up_to = ChangeRecord.objects.first()


class TwoIdentities(OnePerson):
    has_two_identities = True
    openings = (
        ("transfer", [2, 1, 0], [1], [True, False]),
        ("name_a_maintainer_and_ask_for_more", [0], ["theirs"], [1]),
        ("ask_to_replace_the_model", [0, 1, 2]),
    )


@pytest.fixture
def register(cast):
    policy.create_group(actor=cast.operator, name="lab")
    keys.issue_key(cast.tenant("theirs", rpm=100, group="lab"), actor=cast.owner, name="production")
    Tenant.objects.filter(pk=cast.tenant("own", rpm=100).pk).update(owner=cast.security)
    Person.objects.filter(pk=cast.owner.pk).update(issuer="https://id.example.org", subject="1")
    Person.objects.create(email="colleague@saltern.test", granted_roles=["security"], last_login=timezone.now())


def walk_at_random(machine, examples, steps):
    size = {"max_examples": examples, "stateful_step_count": steps}
    run_state_machine_as_test(machine, settings=settings(**size, suppress_health_check=list(HealthCheck)))


def try_every_opening(machine):
    """A few random walks seldom meet the one request that matters, so each kind is also made by each account."""
    for rule_name, *choices in machine.openings:
        for arguments in itertools.product(*choices):
            person = machine()
            try:
                person.take_every_role_and_make_accounts()
                getattr(person, rule_name)(*arguments)
                person.nothing_is_gained_by_signing_with_every_account()
            finally:
                person.teardown()


@pytest.mark.parametrize("machine", [OnePerson, TwoIdentities])
def test_one_person_cannot_widen_a_tenant_or_get_its_key(register, machine):
    try_every_opening(machine)
    walk_at_random(machine, examples=3, steps=7)


def transfers_from_active_owners():
    return approvals.transfers().filter(tenant__owner__is_active=True)


@pytest.mark.parametrize(
    ("machine", "name", "faulty"),
    [
        (OnePerson, "tenants.permissions.can_confirm", lambda person, request: person.is_automation),
        (OnePerson, "tenants.permissions.can_confirm_replacement", lambda person, replacement: person.is_security),
        (TwoIdentities, "tenants.models.Person.people_behind", lambda person: set()),
        (TwoIdentities, "tenants.queries.approvals._needing_handover", transfers_from_active_owners),
        (TwoIdentities, "tenants.permissions.can_name_maintainers.__code__", permissions.can_manage.__code__),
        (TwoIdentities, "tenants.permissions.tied_by_appointment", lambda people: set()),
    ],
    ids=[
        "automation confirms",
        "whoever asks for a replacement confirms it",
        "an issuer is no author",
        "a leaver's tenant needs no third person",
        "staff name maintainers",
        "an appointee confirms a replacement",
    ],
)
def test_a_faulty_rule_is_found(register, monkeypatch, machine, name, faulty):
    monkeypatch.setattr(name, faulty)
    with pytest.raises(AssertionError):
        try_every_opening(machine)
