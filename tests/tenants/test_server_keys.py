"""Replacing a server's API key. tests/e2e/test_restore.py does it under traffic."""

import pytest
from django.core.exceptions import ValidationError

from audit.errors import Conflict
from simulator import serve_in_thread
from tenants.actions import servers


@pytest.fixture
def server(cast, vault_as, simulated_vllm):
    vault_as("web")
    server = servers.register_server(actor=cast.operator, name="lab", urls=[simulated_vllm.url], api_key="upstream-key")
    cast.report()
    return server


@pytest.fixture
def reconnect(cast, server, simulated_vllm):
    def with_key(key, *more_urls):
        simulated_vllm.key = key
        servers.reconnect_server(
            server, actor=cast.operator, urls=[simulated_vllm.url, *more_urls], api_key=key, reason="Due"
        )
        (published,) = cast.config().servers
        return published.api_key_path, published.previous_api_key_path

    return with_key


def test_a_key_that_the_server_does_not_accept_yet_is_refused(cast, server):
    with pytest.raises(ValidationError, match="refused the API key"):
        servers.reconnect_server(server, actor=cast.operator, urls=server.urls, api_key="next", reason="Due")


def test_the_former_key_stays_until_every_replica_has_read_the_new_one(cast, server, reconnect):
    def drop():
        servers.drop_previous_api_key(server, actor=cast.operator, reason="Done")

    first = server.api_key_path
    second, previous = reconnect("second")
    assert previous == first != second
    with pytest.raises(Conflict, match="replica-1"):
        drop()
    cast.report(unread_salts=[second])
    with pytest.raises(Conflict, match="replica-1"):
        drop()
    cast.report()
    drop()
    assert cast.config().servers[0].previous_api_key_path is None


def test_a_second_replacement_keeps_the_key_that_replicas_still_use(cast, server, reconnect):
    first = server.api_key_path
    reconnect("second")
    third, previous = reconnect("third")
    assert previous == first
    cast.report()
    assert reconnect("fourth")[1] == third


def test_adding_a_url_with_the_same_key_leaves_gateways_their_key_and_sends_no_former_one_there(reconnect):
    path, _ = reconnect("second")
    with serve_in_thread(key="second") as added:
        assert reconnect("second", added.url) == (path, None)


def test_a_key_that_vault_has_lost_is_stored_again(server, reconnect, vault_server):
    lost = server.api_key_path
    vault_server.root.secrets.kv.v2.delete_metadata_and_all_versions(lost, mount_point="saltern")
    assert reconnect("upstream-key")[0] != lost
