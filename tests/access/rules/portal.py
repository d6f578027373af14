from tests.access.rule import SIGNED_IN, Rule

RULES = [
    Rule("GET", "overview", SIGNED_IN),
    Rule("GET", "api:overview", SIGNED_IN),
    Rule("GET", "api:docs", SIGNED_IN | {"anonymous", "gateway"}),
    Rule("GET", "api:schema", SIGNED_IN | {"anonymous", "gateway"}),
]
