from portal.signin.links import link_for
from tests.access.rule import ANYONE, SIGNED_IN, Rule

RULES = [
    Rule("GET", "signin:sign-in", ANYONE),
    Rule("GET", "signin:link", ANYONE, lambda world, _: link_for(world.member).split("/")[-3:-1]),
    Rule("POST", "signin:sign-out", SIGNED_IN, unrecorded="It ends a browser's session."),
    Rule("GET", "tenants:duties", SIGNED_IN),
    Rule("POST", "tenants:duties", SIGNED_IN, unrecorded="It only redirects."),
]
