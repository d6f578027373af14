"""The comparison with the release can fail, and allows what only adds."""

from copy import deepcopy

import pytest

from tests.upgrade.breaks import python_breaks, schema_breaks, signature_breaks
from tests.upgrade.surface import parameters


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        (lambda tenant, reason="", extra=1, *, actor, more=2: None, []),
        (lambda *arguments, **options: None, []),
        (lambda tenant, why="", *, actor: None, ["no longer takes reason="]),
        (lambda tenant, *, actor, reason="": None, ["no longer takes reason as argument 2"]),
        (lambda tenant, extra=1, reason="", *, actor: None, ["no longer takes reason as argument 2"]),
        (lambda tenant, reason, *, actor: None, ["now needs reason"]),
        (lambda tenant, reason="", *, actor, key: None, ["now needs key"]),
    ],
)
def test_a_signature_must_take_every_call_that_it_took(today, expected):
    released = parameters(lambda tenant, reason="", *, actor: None)
    assert list(signature_breaks(released, parameters(today))) == expected


def test_a_missing_name_is_reported_once():
    released = dict.fromkeys(["a", "a:One", "a:One.field", "a:Two", "a:Two.field", "b", "b:LIMIT"])
    today = dict.fromkeys(["a", "a:Two"])
    assert list(python_breaks(released, today)) == ["a:One is gone", "a:Two.field is gone", "b is gone"]


def fields(schema, component):
    return schema["components"]["schemas"][component]["properties"]


def require(schema, name):
    fields(schema, "KeyInputRequest").setdefault(name, {"type": "string"})
    schema["components"]["schemas"]["KeyInputRequest"]["required"].append(name)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda schema: schema["paths"]["/api/v1/tenants/"].pop("post"), "POST /api/v1/tenants/ is gone"),
        (lambda schema: schema["paths"]["/api/v1/tenants/"]["get"]["parameters"].clear(), "query status is gone"),
        (lambda schema: fields(schema, "Rollout").pop("confirmed"), "results [] rollout confirmed is gone"),
        (lambda schema: fields(schema, "Rollout")["version"].update(type="string"), "version had type integer"),
        (lambda schema: fields(schema, "Rollout")["version"].update(nullable=True), "version may now be null"),
        (lambda schema: fields(schema, "KeyInputRequest")["rpm"].update(maximum=9), "rpm had maximum"),
        (lambda schema: fields(schema, "KeyInputRequest")["rpm"].pop("nullable"), "rpm no longer accepts null"),
        (lambda schema: fields(schema, "TenantInputRequest")["isolation"]["enum"].remove("shared"), "accepts 'shared'"),
        (lambda schema: require(schema, "rpm"), "rpm is now required"),
        (lambda schema: require(schema, "purpose"), "purpose is new and required"),
    ],
)
def test_a_change_to_the_schema_that_would_break_a_client_is_named(released, change, words):
    today = deepcopy(released["schema"])
    change(today)
    assert words in "\n".join(schema_breaks(released["schema"], today))
