from dataclasses import replace

import pytest
from django.core import serializers
from django.core.exceptions import ValidationError

from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway.vault import Vault
from portal.stack.state import free_port
from tenants.actions import lifecycle, servers
from tenants.discovery import clean_urls
from tenants.models import Server
from tenants.tasks import discover_servers


@pytest.fixture
def register(cast, vault_as, simulated_vllm):
    vault_as("web")
    body = {"name": "lab", "urls": [f"{simulated_vllm.url}/v1/"], "api_key": "upstream-key"}
    return lambda **fields: cast.api(cast.operator).post("/api/v1/servers/", body | fields)


def test_registering_discovers_the_version_and_models_and_puts_the_key_in_vault(register, vault_server):
    server = register().json()
    assert (server["version"], server["simulated"]) == ("0.32.0", True)
    assert [model["name"] for model in server["models"]] == ["sim-chat", "sim-embed", "sim-large"]
    assert Vault(vault_server.access("gateway")).read(Server.objects.get().api_key_path, "api_key") == "upstream-key"
    assert "upstream-key" not in serializers.serialize("json", [*Server.objects.all(), *ChangeRecord.objects.all()])


def test_a_server_that_cannot_be_asked_is_not_registered(register, simulated_vllm):
    assert "refused the API key" in register(api_key="wrong").json()["api_key"][0]
    assert "cannot be reached" in register(urls=[f"http://127.0.0.1:{free_port()}"]).json()["urls"][0]
    assert "base URL" in register(urls=[f"{simulated_vllm.url}/other"]).json()["urls"][0]
    assert not Server.objects.exists()


def test_a_server_is_not_registered_when_vault_will_not_take_its_key(register, settings):
    settings.VAULT = replace(settings.VAULT, secret_id="wrong")
    reply = register()
    assert (reply.status_code, Server.objects.exists()) == (503, False)
    assert "AppRole login" in reply.json()["detail"]


@pytest.mark.parametrize(
    "url", ["vllm:8000", "ftp://vllm", "http://user:pw@vllm", "http://vllm?x=1", "http://vllm:port", "http://[fe80::1]"]
)
def test_a_url_that_is_no_servers_base_is_refused_before_any_call(url):
    with pytest.raises(ValidationError, match="URL 1"):
        clean_urls([url])


def test_the_worker_notices_a_new_version_and_a_server_that_is_gone(register, vault_as, simulated_vllm):
    register()
    vault_as("worker")
    simulated_vllm.faults.version = "0.33.0"
    discover_servers()
    change = ChangeRecord.objects.filter(action="server.discovered").first()
    assert (change.before["version"], change.after["version"]) == ("0.32.0", "0.33.0")
    Server.objects.update(urls=[f"http://127.0.0.1:{free_port()}"], discovery_due=None)
    discover_servers()
    assert Server.objects.get().state == "unreachable"


def test_a_server_or_model_name_that_tenants_rely_on_stays(cast):
    tenant = cast.tenant()
    with pytest.raises(Conflict, match="chat"):
        servers.retire_server(cast.server, actor=cast.operator, reason="Old")
    with pytest.raises(ValidationError, match="present name"):
        servers.change_model(tenant.allowlist.get(), actor=cast.operator, name="other", reason="Nicer")
    lifecycle.offboard_tenant(tenant, actor=cast.operator, reason="Done")
    servers.retire_server(cast.server, actor=cast.operator, reason="Old")
    assert cast.config().servers == []


def test_a_route_is_open_only_where_it_is_both_offered_and_cleared(cast):
    servers.change_server(cast.server, actor=cast.operator, routes=["chat", "rerank"], reason="Fewer")
    cast.server.served_models.update(cleared_routes=["chat", "messages"])
    servers.change_model(cast.server.served_models.first(), actor=cast.operator, prompt_price=2, reason="Priced")
    model = cast.config().servers[0].models[0]
    assert (model.routes, model.price.prompt) == (["chat"], 2)
