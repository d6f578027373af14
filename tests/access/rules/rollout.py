from tests.access.rule import ADMINS, REASON, STAFF, Rule, form

OPERATOR = {"operator"}


def replica(world, tenant):
    return ["replica-1"]


def credential(world, tenant):
    return [world.gateway[0].pk]


RULES = [
    Rule("GET", "rollout:gateways", STAFF),
    *form("rollout:retire-replica", OPERATOR, replica),
    *form("rollout:issue-credential", OPERATOR, body={"name": "second"}),
    *form("rollout:replace-credential", OPERATOR, credential, {"grace": 1, **REASON}),
    *form("rollout:revoke-credential", ADMINS, credential),
    Rule("GET", "api:gateway-config", {"gateway"}),
    Rule("POST", "api:gateway-status", {"gateway"}, body={"replica": "replica-1"}, unrecorded="It is a heartbeat."),
    Rule("GET", "api:replica-list", STAFF),
    Rule("GET", "api:replica-detail", STAFF, replica),
    Rule("POST", "api:replica-retire", OPERATOR, replica, REASON),
    Rule("GET", "api:gateway-credential-list", STAFF),
    Rule("POST", "api:gateway-credential-list", OPERATOR, body={"name": "second"}),
    Rule("GET", "api:gateway-credential-detail", STAFF, credential),
    Rule("POST", "api:gateway-credential-replace", OPERATOR, credential, REASON),
    Rule("POST", "api:gateway-credential-revoke", ADMINS, credential, REASON),
]
