import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from audit.models import ChangeRecord
from portal.signin.claims import identity_from
from tenants.actions import lifecycle, people
from tenants.actions.self_service import request_own_tenant
from tenants.models import Person
from tests.cast import SETUP
from tests.portal.signin.provider import ABSENT, person_in

NEW = "newcomer@saltern.test"


def recorded():
    return list(
        ChangeRecord.objects.filter(actor="system: sign-in").order_by("number").values_list("action", flat=True)
    )


def test_an_owner_named_by_address_is_linked_at_the_first_sign_in(provider, cast):
    cast.request()
    person = person_in(provider.sign_in("Owner@Saltern.TEST", name="The Owner"))
    assert (person, person.issuer, person.subject, person.name) == (cast.owner, provider.url, "1", "The Owner")
    assert person.tenant_slugs == ["alpha"]
    provider.sign_in(name="The Owner")
    assert recorded() == ["person.linked", "person.updated"]


@pytest.mark.parametrize("verified", [False, "false", ABSENT, 1])
def test_an_unverified_address_links_nobody(provider, cast, verified):
    page = provider.sign_in(cast.security.email, email_verified=verified, groups=["platform"])
    assert (person_in(page), recorded()) == (None, [])
    assert "no verified e-mail address" in page.text


def test_one_addresss_verification_does_not_cover_another(provider, cast):
    provider.id_token = {"email": cast.security.email, "email_verified": ABSENT}
    assert person_in(provider.sign_in(cast.owner.email)) == cast.owner


def test_a_look_alike_letter_does_not_reach_an_ascii_address(provider, cast):
    Person.objects.create(email="keeper@saltern.test")
    assert person_in(provider.sign_in("\N{KELVIN SIGN}eeper@saltern.test")) is None


def test_a_claim_declared_trusted_replaces_the_address(provider, cast, settings):
    settings.OIDC_TRUSTED_EMAIL_CLAIM = "upn"
    assert person_in(provider.sign_in(cast.security.email)) is None
    assert person_in(provider.sign_in(cast.security.email, upn=cast.owner.email)) == cast.owner


def test_a_stranger_is_told_whom_to_ask_and_is_not_entered(provider, cast):
    page = provider.sign_in(NEW, groups=["canteen", "tenant-nonesuch"])
    assert (page.status_code, Person.objects.filter(email=NEW).exists()) == (403, False)
    assert "Ask a security owner" in page.text


def test_automation_and_deactivated_people_cannot_sign_in(provider, cast):
    Person.objects.create(email="robot@saltern.test", is_automation=True)
    assert "automation account" in provider.sign_in("robot@saltern.test", subject="2").text
    people.deactivate(cast.owner, actor=SETUP, reason="left")
    page = provider.sign_in(groups=["infosec"])
    assert (person_in(page), recorded()) == (None, [])
    assert "is deactivated" in page.text


def test_a_linked_person_is_known_by_subject_whatever_their_address(provider, cast):
    provider.sign_in()
    assert person_in(provider.sign_in(NEW, email_verified=False)).email == "owner@saltern.test"
    person = person_in(provider.sign_in(NEW))
    assert (person, person.email) == (cast.owner, NEW)
    assert ChangeRecord.objects.first().before == {"email": "owner@saltern.test"}


def test_changing_to_someone_elses_address_takes_nothing_from_them(provider, cast):
    provider.sign_in()
    page = provider.sign_in(cast.security.email)
    assert (person_in(page).email, person_in(page).roles) == ("owner@saltern.test", [])
    assert "listed for someone else" in page.text


def test_an_address_keeps_its_meaning_while_a_request_names_it(provider, cast):
    tenant = cast.request()
    provider.sign_in()
    assert "an open request names you" in provider.sign_in(NEW).text
    assert cast.sign(tenant).owner == cast.owner
    assert person_in(provider.sign_in(NEW)).email == NEW


def test_the_same_subject_at_another_issuer_is_someone_else(provider, cast):
    Person.objects.filter(pk=cast.security.pk).update(issuer="https://former.test", subject="1")
    assert person_in(provider.sign_in()) == cast.owner


def test_a_second_account_with_a_linked_address_gets_in_only_after_unlinking(provider, cast):
    former = provider.sign_in().client
    assert "linked to another account" in provider.sign_in(subject="2").text
    people.unlink(cast.owner, actor=cast.security, reason="The account was made anew.")
    assert person_in(provider.sign_in(subject="2")) == cast.owner
    assert former.get("/").status_code == 302


def test_whoever_inherits_a_released_address_inherits_nothing_else(provider, cast):
    cast.tenant()
    provider.sign_in()
    people.deactivate(cast.owner, actor=cast.security, reason="left")
    people.release_address(cast.owner, actor=cast.security, reason="It was given to a newcomer.")
    newcomer = person_in(provider.sign_in(subject="2", groups=["tenant-alpha"]))
    assert newcomer != cast.owner
    assert not newcomer.owned_tenants.exists()
    assert "is deactivated" in provider.sign_in(subject="1").text


@pytest.mark.slow
def test_groups_give_and_take_roles_and_tenants_and_each_change_is_recorded(provider, cast, settings):
    settings.OIDC_TENANT_GROUPS = [("bravo", "5f1c")]
    cast.request("alpha"), cast.request("bravo")
    first = provider.sign_in(NEW, groups=["platform", "tenant-alpha", "5f1c"])
    person = person_in(first)
    assert (person.roles, sorted(person.tenant_slugs)) == (["operator"], ["alpha", "bravo"])
    token = cast.api(person)

    page = provider.sign_in(NEW, groups=["5f1c"])
    assert (person_in(page).roles, person_in(page).tenant_slugs) == ([], ["bravo"])
    assert "no longer give you the operator role" in page.text
    assert first.client.get("/tenants/alpha/").status_code == token.get("/api/v1/tenants/alpha/").status_code == 404
    assert recorded() == [
        *["person.added", "person.linked", "person.roles_changed", "member.added", "member.added"],
        *["person.roles_changed", "member.removed"],
    ]
    assert ChangeRecord.objects.first().tenant == "alpha"


@pytest.mark.slow
def test_groups_never_take_what_was_granted_in_the_portal(provider, cast):
    cast.request(members=[cast.operator.email])
    provider.sign_in(cast.operator.email, groups=["platform", "tenant-alpha"])
    person = person_in(provider.sign_in(cast.operator.email, groups=[]))
    assert (person.roles, person.provider_roles, person.tenant_slugs) == (["operator"], [], ["alpha"])


def test_a_group_gives_no_sight_of_a_tenant_that_has_ended(provider, cast):
    lifecycle.offboard_tenant(cast.tenant(), actor=cast.operator, reason="done")
    assert person_in(provider.sign_in(cast.member.email, groups=["tenant-alpha"])).tenant_slugs == []


@pytest.mark.parametrize(
    ("claims", "roles", "words"),
    [
        ({"groups": ["infosec", "platform"]}, ["operator", "security"], ""),
        ({"groups": "infosec"}, ["security"], ""),
        ({"groups": "CN=Sec,DC=test"}, ["security"], ""),
        ({"groups": "former infosec"}, [], "read as one group"),
        ({"groups": ["INFOSEC", "infosec-guests"]}, [], "no longer give you the security owner role"),
        ({"groups": []}, [], "no longer give you"),
        ({"groups": ""}, [], "no longer give you"),
        ({}, [], "no claim called “groups”"),
        ({"groups": {"infosec": True}}, [], "neither a name nor a list"),
        ({"groups": ["infosec", 7]}, [], "neither a name nor a list"),
        ({"_claim_names": {"groups": "src1"}}, [], "so many groups"),
        ({"hasgroups": True, "groups": ["infosec"]}, [], "so many groups"),
    ],
    ids=str,
)
def test_a_groups_claim_is_read_correctly_or_explained(provider, cast, claims, roles, words):
    Person.objects.filter(pk=cast.owner.pk).update(provider_roles=["security"])
    page = provider.sign_in(**claims)
    assert person_in(page).roles == roles
    told = " ".join(map(str, page.context["messages"]))
    assert words in told if words else not told


def test_a_newcomer_whose_groups_are_cut_off_is_told_so(provider, cast):
    assert "so many groups" in provider.sign_in(NEW, hasgroups=True).text


@pytest.mark.parametrize(
    ("in_token", "roles"), [({"groups": ["platform"]}, ["operator"]), ({"groups": []}, []), ({"hasgroups": True}, [])]
)
def test_what_the_id_token_says_of_groups_outranks_userinfo(provider, cast, in_token, roles):
    provider.id_token = {"email": ABSENT, "groups": ABSENT} | in_token
    assert person_in(provider.sign_in(groups=["infosec"])).roles == roles


@pytest.mark.parametrize(
    ("name", "claims"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["platform"]}}),
        ("https://saltern.test/groups", {"https://saltern.test/groups": ["platform"]}),
    ],
)
def test_groups_can_come_from_another_claim(provider, cast, settings, name, claims):
    settings.OIDC_GROUPS_CLAIM = name
    assert person_in(provider.sign_in(groups=["infosec"], **claims)).roles == ["operator"]


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text("a@. \0\n\ud800é")
    | st.sampled_from(["true", "a@saltern.test", "groups"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("groups"), inner),
    max_leaves=4,
)
CLAIMS = st.dictionaries(st.sampled_from(["email", "email_verified", "name", "groups", "_claim_names"]), VALUES)


@hypothesis_settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(CLAIMS)
def test_any_claims_give_an_identity_that_can_be_stored(provider, claims):
    identity = identity_from({"iss": provider.url, "sub": "1", **claims}, {})
    assert not identity.address or claims["email_verified"] in (True, "true")
    assert (identity.name + identity.address).isprintable()
    assert not (identity.groups.problem and identity.groups.names)


def test_an_admitted_group_lets_a_newcomer_in_with_no_role_or_tenant(provider, cast, settings):
    settings.OIDC_ADMITTED_GROUPS = ["everyone"]
    assert person_in(provider.sign_in(NEW, groups=["guests"])) is None
    person = person_in(provider.sign_in(NEW, groups=["everyone"]))
    assert (person.email, person.roles, person.tenant_slugs) == (NEW, [], [])


@pytest.mark.slow
def test_leaving_the_admitted_group_ends_access_until_they_are_back_or_someone_names_them(provider, cast, settings):
    settings.OIDC_ADMITTED_GROUPS = ["everyone"]
    first = provider.sign_in(NEW, groups=["everyone"])
    person, terms = person_in(first), {"name": "Mine", "sensitivity": "public", "models": [f"chat@{cast.server}"]}
    request_own_tenant(actor=person, reason="To try", **terms)
    token = cast.api(person)

    assert "so many groups" in provider.sign_in(NEW, hasgroups=True).text
    assert token.get("/api/v1/me/").status_code == 200

    for _ in range(2):
        page = provider.sign_in(NEW, groups=["alumni"])
        assert (person_in(page), "no longer admit you" in page.text) == (None, True)
    assert (first.client.get("/").status_code, token.get("/api/v1/me/").status_code) == (302, 401)
    assert recorded().count("person.turned_away") == 1

    back = provider.sign_in(NEW, groups=["everyone"])
    assert person_in(back) == person
    provider.sign_in(NEW, groups=[])
    assert back.client.get("/").status_code == 302

    cast.request(members=[NEW])
    assert person_in(provider.sign_in(NEW, groups=[])) == person


def test_whoever_was_listed_in_the_portal_needs_no_admitted_group(provider, cast, settings):
    settings.OIDC_ADMITTED_GROUPS = ["everyone"]

    for groups in (["everyone"], []):
        assert person_in(provider.sign_in(cast.member.email, groups=groups)) == cast.member
