import ast
import json
import shlex
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenants.actions import keys, people, servers
from tenants.actions.requests import change_tenant
from tenants.snippets import snippets
from tests.cast import SETUP

WHY = {"reason": "Needed"}


def text(cast, person, path="/tenants/alpha/"):
    return cast.browser(person).get(path).text


def test_the_checklist_folds_only_when_nothing_on_it_needs_a_look(cast):
    tenant = cast.tenant()
    cast.report()
    assert '<details class="card checklist' in text(cast, cast.owner)
    servers.clear_routes(tenant.allowlist.get(), actor=SETUP, routes=[], reason="A leak")
    assert '<details class="card checklist' not in text(cast, cast.owner)


def test_connect_offers_only_the_clients_whose_route_is_open(cast):
    tenant = cast.tenant(models=["chat", "large"])
    servers.clear_routes(tenant.allowlist.get(name="large"), actor=SETUP, routes=["embeddings"], reason="Checked")
    api = cast.api(cast.owner)
    assert all(one["text"] for one in api.get("/api/v1/tenants/alpha/connect/").json()["snippets"])
    offered = {
        one["client"]: one["text"] for one in api.get("/api/v1/tenants/alpha/connect/?model=large").json()["snippets"]
    }
    assert [client for client, snippet in offered.items() if snippet] == ["curl", "OpenAI SDK"]
    assert "client.embeddings.create" in offered["OpenAI SDK"]


@given(st.text("a/'\"`$(\\){}#!é😀", min_size=1))
def test_a_models_name_stays_text_in_every_snippet(name):
    found = {one.client: one.text for one in snippets("http://127.0.0.1", name, ["chat", "messages", "responses"])}
    assert json.loads(shlex.split(found["curl"])[-1])["model"] == name
    assert f"ANTHROPIC_MODEL={shlex.quote(name)} " in found["Claude Code"]
    assert shlex.split(found["Aider"])[-1] == f"openai/{name}"
    assert tomllib.loads(found["Codex"])["model"] == name
    for program in (found["OpenAI SDK"], found["Anthropic SDK"]):
        keywords = [node for node in ast.walk(ast.parse(program)) if isinstance(node, ast.keyword)]
        assert [node.value.value for node in keywords if node.arg == "model"] == [name]


def test_a_key_whose_only_model_is_gone_does_not_show_as_active(cast):
    tenant = cast.tenant(models=["chat", "large"])
    key, _ = keys.issue_key(tenant, actor=cast.owner, name="narrow", models=["large"])
    assert ">Active<" in text(cast, cast.owner, "/tenants/alpha/keys/")
    change_tenant(tenant, actor=cast.owner, models=["chat"], **WHY)
    for page in (text(cast, cast.owner), text(cast, cast.owner, "/tenants/alpha/keys/")):
        assert (">No models<" in page, ">Active<" in page) == (True, False)
    assert cast.api(cast.owner).get(f"/api/v1/keys/{key.pk}/").json()["has_no_models"]


@pytest.mark.slow
def test_a_never_share_slug_that_no_tenant_has_is_remarked_to_staff_alone(cast):
    cast.tenant("rival", owner=cast.outsider.email)
    cast.request(never_share=["rival", "rivla"])
    for path in ("/tenants/alpha/", "/tenants/alpha/approval/", "/approvals/sign/"):
        assert "names rivla, and no tenant" in text(cast, cast.security, path)
        assert "rivla" not in text(cast, cast.owner, path)
    warnings = [cast.api(one).get("/api/v1/tenants/alpha/").json()["warnings"] for one in (cast.operator, cast.owner)]
    assert warnings == [["The never-share list names rivla, and no tenant has that slug."], []]


@pytest.mark.parametrize("path", ["/tenants/alpha/transfer/", "/tenants/alpha/change/"])
def test_the_only_security_owner_is_told_who_must_file(cast, path):
    cast.tenant()
    people.deactivate(cast.owner, actor=cast.security, **WHY)
    assert f"An operator must file it, and you then confirm it: ask {cast.operator}." in text(cast, cast.security, path)
    assert "only security owner" not in text(cast, cast.operator, path)
    people.grant_roles(cast.auditor, actor=cast.security, roles=["security"], **WHY)
    assert "only security owner" not in text(cast, cast.security, path)


@pytest.mark.parametrize("path", ["/tenants/", "/tenants/alpha/keys/", "/approvals/", "/policy/", "/rotations/"])
def test_a_page_past_the_end_does_not_say_that_there_is_nothing(cast, path):
    cast.tenant()
    page = text(cast, cast.operator, f"{path}?q=a&page=99")
    assert ("The list ends before this page" in page, 'href="?q=a&amp;page=1"' in page) == (True, True)


def test_the_connect_page_says_when_its_address_is_a_placeholder(cast, settings):
    cast.tenant()
    for urls in ([], ["https://llm.example.org"]):
        settings.GATEWAY_URLS = urls
        page = cast.browser(cast.owner).get("/tenants/alpha/connect/").text
        assert ("https://GATEWAY" in page) == ("does not know the gateway" in page) == (not urls)
