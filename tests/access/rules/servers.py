from tenants.models import Server
from tests.access.rule import ADMINS, REASON, SIGNED_IN, STAFF, Rule, form

OPERATOR, SECURITY = {"operator"}, {"security"}
PRICES = {"name": "chat", "prompt_price": 1, "cached_price": 1, "completion_price": 1, **REASON}
LOOSER = {"needs_dedicated": False, "may_share": True, **REASON}


def equip(world):
    world.spare = world.add_server("spare", models=["idle"])
    Server.objects.filter(name="spare").update(previous_api_key_path="servers/former")


def spare(world, tenant):
    return ["spare"]


def model(world, tenant):
    return [tenant.allowlist.get().pk]


def regulated(world, tenant):
    return ["regulated"]


def connection(as_list, **more):
    return lambda world, _: {"urls": [world.vllm.url] if as_list else world.vllm.url, "api_key": "upstream-key", **more}


RULES = [
    Rule("GET", "tenants:servers", STAFF),
    Rule("GET", "tenants:server", STAFF, spare),
    *form("tenants:register-server", OPERATOR, body=connection(False, name="new", isolation="shared")),
    *form("tenants:reconnect-server", OPERATOR, spare, connection(False, **REASON)),
    *form("tenants:change-server", OPERATOR, spare, {"monthly_cost": 5, **REASON}),
    *form("tenants:set-refusals", SECURITY, spare, {"refuse": ["media"], **REASON}),
    *form("tenants:discover-server", OPERATOR, spare, {}),
    *form("tenants:drop-previous-key", OPERATOR, spare),
    *form("tenants:retire-server", OPERATOR, spare),
    *form("tenants:change-model", OPERATOR, model, PRICES),
    Rule("GET", "api:server-list", STAFF),
    Rule("POST", "api:server-list", OPERATOR, body=connection(True, name="new")),
    Rule("GET", "api:server-detail", STAFF, spare),
    Rule("PATCH", "api:server-detail", OPERATOR, spare, {"monthly_cost": 5, **REASON}),
    Rule("POST", "api:server-reconnect", OPERATOR, spare, connection(True, **REASON)),
    Rule("POST", "api:server-refusals", SECURITY, spare, {"refuse": ["media"], **REASON}),
    Rule("POST", "api:server-discover", OPERATOR, spare),
    Rule("POST", "api:server-drop-previous-key", OPERATOR, spare, REASON),
    Rule("POST", "api:server-retire", OPERATOR, spare, REASON),
    Rule("GET", "api:model-list", SIGNED_IN),
    Rule("GET", "api:model-detail", SIGNED_IN, model),
    Rule("PATCH", "api:model-detail", OPERATOR, model, PRICES),
    Rule("GET", "tenants:policy", STAFF),
    *form("tenants:change-rule", SECURITY, regulated, LOOSER),
    *form("tenants:create-group", ADMINS, body={"name": "new"}),
    Rule("GET", "api:policy", STAFF),
    Rule("PUT", "api:policy-rule", SECURITY, regulated, LOOSER),
    Rule("GET", "api:group-list", STAFF),
    Rule("POST", "api:group-list", ADMINS, body={"name": "new"}),
]
