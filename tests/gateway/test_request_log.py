import hashlib
import hmac
import time
from ipaddress import ip_network

import pytest
import requests

from gateway.contract import EndedKey, digest_of
from gateway.policy.sources import source_of
from gateway.request_ids import find_in
from tests.gateway.configs import SALT, key, secret, tenant
from tests.polling import wait_for

PROXIES = (ip_network("10.0.0.0/8"), ip_network("127.0.0.1"))


def picked(line, names):
    return [line[name] for name in names.split()]


def test_a_line_says_who_called_from_where_and_which_endpoint_served(rig, sim):
    gateway = rig.start(trusted_proxies=PROXIES, log_key="pepper")
    headers = {"X-Forwarded-For": "192.0.2.66, 198.51.100.7", "traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    line = gateway.logged(gateway.post(user="mika@example.org", headers=headers))
    user = hmac.new(b"pepper", b"a:mika@example.org", hashlib.sha256).hexdigest()[:32]
    assert picked(line, "tenant key source trace user") == ["a", "key-a", "198.51.100.7", "a" * 32, user]
    assert picked(line, "method path endpoint") == ["POST", "/v1/chat/completions", sim.url]
    assert gateway.logged(gateway.post(name="b", user="mika@example.org"))["user"] not in (user, None)
    assert b"mika" not in gateway.log.getvalue()


def test_a_denied_request_is_logged_with_its_method_and_path_but_no_secret(gateway):
    def tried(path):
        headers = {"x-api-key": secret("a"), "X-Forwarded-For": "192.0.2.66", "traceparent": SALT}
        return gateway.logged(requests.post(gateway.url + path, headers=headers, timeout=60))

    expected = ["key-a", "127.0.0.1", "POST", "/pause", None]
    assert picked(tried("/pause?mode=abort"), "key source method path trace") == expected
    assert tried(f"/v1/{secret('a')}/{SALT}/x")["path"] == "/v1/[redacted]/[redacted]/x"
    assert tried("/$(id)=1+'a'")["path"] == "/%24%28id%29%3D1%2B%27a%27"
    assert len(tried("/a" * 3000)["path"]) < 50


def test_a_revoked_or_expired_key_is_named_while_the_portal_is_away_and_reported_when_it_is_back(rig, gateway):
    rig.publish(tenant(keys=[key("old", expires_at=time.time() - 1)]))
    rig.portal.failure = 503
    lines = [gateway.logged(gateway.post(name=name)) for name in ("a", "a", "old", "stranger")]
    assert [picked(line, "tenant key key_state status source") for line in lines[1:]] == [
        ["a", "key-a", "revoked", 401, "127.0.0.1"],
        ["a", "key-old", "expired", 401, "127.0.0.1"],
        [None, None, None, 401, "127.0.0.1"],
    ]
    rig.portal.failure = None
    wait_for(lambda: len(rig.portal.attempts) == 3)
    assert {each.digest: each.count for each in rig.portal.attempts}[digest_of(secret("a"))] == 2


def test_a_key_that_was_revoked_before_the_replica_started_is_named_from_its_first_use(rig):
    rig.portal.ended_keys[digest_of(secret("gone"))] = EndedKey("key-gone", "a", "revoked")
    gateway = rig.start()
    line = gateway.logged(requests.post(f"{gateway.url}/pause", headers={"x-api-key": secret("gone")}, timeout=60))
    assert picked(line, "tenant key key_state path") == ["a", "key-gone", "revoked", "/pause"]
    gateway.logged(gateway.post(headers={"Authorization": "Bearer another-providers-key"}))
    assert len(rig.portal.attempts) == 1


@pytest.mark.parametrize(
    ("peer", "forwarded", "source"),
    [
        ("192.0.2.1", "198.51.100.7", "192.0.2.1"),
        ("10.0.0.1", "", "10.0.0.1"),
        ("10.0.0.1", "10.9.9.9, 198.51.100.7, 10.0.0.2", "198.51.100.7"),
        ("::ffff:10.0.0.1", "198.51.100.7:4711", "198.51.100.7"),
        ("10.0.0.1", "[2001:DB8::1]:4711", "2001:db8::1"),
        ("10.0.0.1", "fe80::1%any text", "fe80::1"),
        ("10.0.0.1", "198.51.100.7, unknown, 10.0.0.2", "10.0.0.2"),
    ],
)
def test_the_source_is_the_nearest_address_that_is_not_a_trusted_proxy(peer, forwarded, source):
    assert source_of(peer, {"X-Forwarded-For": forwarded}, PROXIES) == source


def test_a_requests_id_tells_its_time_and_key_and_is_the_one_in_the_log(rig):
    rig.publish(tenant(keys=[key("a", id="29e5be08-0000-4000-8000-000000000000")]))
    gateway, start = rig.start(), int(time.time())

    for name, key_start in (("a", "29e5be08"), ("stranger", "")):
        found = find_in(gateway.logged(gateway.post(name=name))["request"])
        assert found.key == key_start
        assert start <= found.at.timestamp() <= time.time()
