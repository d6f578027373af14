"""What a change of config does to requests that are waiting for a place."""

import os
import signal

import pytest

from tests.gateway.configs import key, tenant
from tests.gateway.test_fair_share import wait_until_waiting
from tests.polling import wait_for


@pytest.mark.parametrize("old_keeps_it", [True, False])
def test_a_waiting_request_follows_its_model_to_another_server(rig, shared, held_server, send, old_keeps_it):
    old, new = held_server(), held_server()
    new.mode = "answer"
    rig.portal.change(servers=[shared(old.url, capacity=1), shared(new.url, name="second")])
    gateway = rig.start()
    send(gateway, "b")
    old.wait_for(1)
    (moved,) = send(gateway, "a")
    wait_until_waiting(gateway, 1)
    servers = [] if old_keeps_it else [shared(old.url, capacity=1, models=[])]
    rig.publish(tenant("a", models={"chat": "second"}), servers=servers)
    assert (moved.reply().status, len(old.seen), len(new.seen)) == (200, 1, 1)


def test_a_revocation_while_a_request_is_checked_again_stops_it(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(server.url, capacity=1)])
    gateway = rig.start()
    send(gateway, "b")
    server.wait_for(1)
    (heavy,) = send(gateway, "a", stop=["s"] * 5000)
    wait_until_waiting(gateway, 1)
    rig.publish(tenant("a", keys=[key("a"), key("new")]))
    child, server.mode = gateway.replica.admission.checker.child, "answer"
    os.kill(child._process.pid, signal.SIGSTOP)
    try:
        server.release()
        wait_for(lambda: child._exchange)
        rig.publish(tenant("a", keys=[key("new")]))
    finally:
        os.kill(child._process.pid, signal.SIGCONT)
    assert (heavy.reply().status, len(server.seen)) == (401, 1)


def test_a_revoked_keys_waiting_token_count_is_refused_at_once(rig, shared, held_server, send):
    server = held_server()
    rig.portal.change(servers=[shared(server.url, capacity=1)])
    gateway = rig.start(queue_timeout=3600)
    send(gateway, "a", 2, path="/tokenize")
    server.wait_for(2)
    (third,) = send(gateway, "a", path="/tokenize")
    wait_for(lambda: gateway.replica.admission._counting._waiting)
    rig.publish(tenant("a", keys=[]))
    assert (third.reply().status, len(server.seen)) == (401, 2)
