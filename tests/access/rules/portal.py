from tests.access.rule import ANYONE, SIGNED_IN, STAFF, Rule

LISTED = {"slug": "listed", "name": "Listed", "owner": "owner@saltern.test", "sensitivity": "public", "models": []}

RULES = [
    Rule("GET", "overview", SIGNED_IN),
    Rule("GET", "api:overview", SIGNED_IN),
    # Every name in the world has an "a" in it.
    Rule("GET", "search", SIGNED_IN, body={"q": "a"}),
    Rule("GET", "api:search", SIGNED_IN, body={"q": "a"}),
    Rule("POST", "api:register-apply", {"operator"}, body={"tenants": [LISTED]}),
    Rule("GET", "api:register-export", STAFF),
    Rule("GET", "api:register-schema", ANYONE),
    Rule("GET", "api:docs", SIGNED_IN | {"anonymous", "gateway"}),
    Rule("GET", "api:schema", SIGNED_IN | {"anonymous", "gateway"}),
]
