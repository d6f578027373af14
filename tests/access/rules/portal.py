from tests.access.rule import SIGNED_IN, Rule

RULES = [
    Rule("GET", "overview", SIGNED_IN),
    Rule("GET", "api:overview", SIGNED_IN),
    # Every name in the world has an "a" in it.
    Rule("GET", "search", SIGNED_IN, body={"q": "a"}),
    Rule("GET", "api:search", SIGNED_IN, body={"q": "a"}),
    Rule("GET", "api:docs", SIGNED_IN | {"anonymous", "gateway"}),
    Rule("GET", "api:schema", SIGNED_IN | {"anonymous", "gateway"}),
]
