from datetime import timedelta

from django.utils import timezone

from portal.signin.links import link_for
from portal.signin.recovery import issue_link
from tenants.actions import people
from tenants.actions.tokens import issue_token
from tenants.models import Membership, Person
from tests.access.rule import ANYONE, REASON, SIGNED_IN, STAFF, Rule, form
from tests.cast import SETUP

SECURITY = {"security"}
NEW_PERSON = {"email": "newcomer@saltern.test", "roles": ["auditor"], **REASON}
NEW_AUTOMATION = {"name": "billing", "roles": ["auditor"], **REASON}
ROLES = {"roles": ["auditor"], **REASON}
HOLDER = {"holder": "operator@saltern.test", **REASON}
TOKEN_FORM = {"name": "script", "expires_at": 7}


def equip(world):
    world.linked = Person.objects.create(email="linked@saltern.test", issuer="https://id.saltern.test", subject="1")
    world.leaver = Person.objects.create(email="leaver@saltern.test", is_active=False, deactivated_at=timezone.now())
    world.robot = people.add_automation(actor=SETUP, name="robot", **REASON)


def furnish(world, tenant):
    Membership.objects.create(tenant=tenant, person=world.linked, from_provider=True)
    people.add_person(actor=SETUP, email=f"{tenant.slug}-colleague@saltern.test", **REASON)
    token, _ = issue_token(tenant.owner, actor=SETUP, name=f"{tenant.slug} script", expires_at=soon())
    return {"api_token": token}


def soon():
    return timezone.now() + timedelta(hours=12)


def of(name):
    return lambda world, _: [getattr(world, name).pk]


def token(world, tenant):
    return [world.of(tenant).api_token.pk]


def token_body(world, tenant):
    return {"name": "script", "expires_at": soon()}


def monitoring(world, tenant):
    return ["monitoring"]


def make_recovery_link(world, tenant):
    world.recovery_link = issue_link(world.linked.email, actor=SETUP, **REASON).split("/")[-3:-1]


RULES = [
    Rule("GET", "signin:sign-in", ANYONE),
    Rule("GET", "signin:start", ANYONE),
    Rule("GET", "signin:callback", ANYONE, status=403),  # Until this browser has begun a sign-in.
    Rule("GET", "signin:link", ANYONE, lambda world, _: link_for(world.member).split("/")[-3:-1]),
    *form("signin:recover", ANYONE, lambda world, _: world.recovery_link, None, prepare=make_recovery_link),
    Rule("POST", "signin:sign-out", SIGNED_IN, unrecorded="It ends a browser's session."),
    Rule("GET", "tenants:people", STAFF),
    Rule("GET", "tenants:person", STAFF, of("owner")),
    *form("tenants:add-person", SECURITY, body=NEW_PERSON),
    *form("tenants:add-automation", SECURITY, body=NEW_AUTOMATION),
    *form("tenants:roles", SECURITY, of("owner"), ROLES),
    *form("tenants:deactivate", SECURITY, of("owner")),
    *form("tenants:reactivate", SECURITY, of("leaver")),
    *form("tenants:unlink", SECURITY, of("linked")),
    *form("tenants:release-address", SECURITY, of("leaver")),
    Rule("GET", "tenants:duties", STAFF),
    *form("tenants:assign-duty", SECURITY, monitoring, HOLDER),
    Rule("GET", "tenants:tokens", SIGNED_IN),
    *form("tenants:issue-token", SIGNED_IN, body=TOKEN_FORM),
    *form("tenants:issue-token-for", SECURITY, of("robot"), TOKEN_FORM),
    *form("tenants:revoke-token", {"owner", "security"}, token),
    *form("tenants:time-zone", SIGNED_IN, body={"time_zone": "Europe/Oslo"}),
    Rule("GET", "api:me", SIGNED_IN),
    Rule("POST", "api:time-zone", SIGNED_IN, body={"time_zone": "Europe/Oslo"}),
    Rule("GET", "api:person-list", STAFF),
    Rule("GET", "api:person-detail", STAFF, of("owner")),
    Rule("GET", "api:person-secrets-seen", STAFF, of("owner")),
    Rule("POST", "api:person-list", SECURITY, body=NEW_PERSON),
    Rule("POST", "api:person-automation", SECURITY, body=NEW_AUTOMATION),
    Rule("POST", "api:person-roles", SECURITY, of("owner"), ROLES),
    Rule("POST", "api:person-deactivate", SECURITY, of("owner"), REASON),
    Rule("POST", "api:person-reactivate", SECURITY, of("leaver"), REASON),
    Rule("POST", "api:person-unlink", SECURITY, of("linked"), REASON),
    Rule("POST", "api:person-release-address", SECURITY, of("leaver"), REASON),
    Rule("POST", "api:person-issue-token", SECURITY, of("robot"), token_body),
    Rule("GET", "api:duties", STAFF),
    Rule("POST", "api:assign-duty", SECURITY, monitoring, HOLDER),
    Rule("GET", "api:token-list", SIGNED_IN),
    Rule("GET", "api:token-detail", STAFF | {"owner"}, token),
    Rule("POST", "api:token-list", SIGNED_IN, body=token_body),
    Rule("POST", "api:token-revoke", {"owner", "security"}, token, REASON),
]
