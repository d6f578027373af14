"""Endpoints and probes, through a running gateway."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from msgspec.structs import replace

from gateway.contract import ENDPOINT_HEADER, ENGINE_HEADER, REFUSAL_HEADER, UPSTREAM_HEADER, Limits, Salt
from simulator import serve_in_thread
from tests.gateway.configs import SALT, SERVER_KEY, closed, key, opened, secret, tenant
from tests.polling import wait_for

PROBER = tenant("_probe-1", salt=Salt(), keys=[key("probe", probe=True, impersonates=True), key("plain", probe=True)])


@pytest.fixture
def second():
    with serve_in_thread(key=SERVER_KEY, record=True) as simulator:
        yield simulator


def bearer(name, *target):
    return {"Authorization": f"Bearer {':'.join([secret(name), *target])}"}


def test_tenants_reach_only_open_endpoints_whatever_headers_they_send(rig, gateway, shared, sim, second):
    endpoints = [opened(sim.url, stream="leaks"), closed(second.url)]
    rig.publish(tenant(scope="user"), servers=[shared(second.url, endpoints=endpoints)])
    pins = {ENDPOINT_HEADER: second.url, UPSTREAM_HEADER: "0", ENGINE_HEADER: "1", "X-data-parallel-rank": "1"}
    replies = [gateway.post(headers=pins) for _ in range(12)]
    assert {(reply.status_code, ENDPOINT_HEADER in reply.headers) for reply in replies} == {(200, False)}
    assert not [received for received in sim.requests if "X-data-parallel-rank" in received.headers]
    refused = gateway.post(stream=True)
    assert (refused.status_code, refused.headers[REFUSAL_HEADER], len(sim.requests)) == (403, "route", 12)
    assert not second.requests


def test_a_probe_picks_any_endpoint_and_engine_on_a_new_connection_each_time(rig, gateway, shared, sim, mock_server):
    seen = []

    async def note(request):
        seen.append((request.transport, request.headers.get("X-data-parallel-rank")))
        return web.json_response({})

    new = mock_server(note)
    rig.publish(PROBER, servers=[shared(endpoints=[opened(sim.url), closed(new)], refused_shapes=["sequences"])])
    for rank in "012":
        pins = {ENDPOINT_HEADER: new, UPSTREAM_HEADER: "0", ENGINE_HEADER: rank}
        reply = gateway.post(name="probe", headers=pins, n=2)
        assert (reply.status_code, reply.headers[ENDPOINT_HEADER]) == (200, new)
    assert (len({transport for transport, _ in seen}), [rank for _, rank in seen]) == (3, list("012"))
    with gateway.post(name="probe", headers={ENDPOINT_HEADER: sim.url}, stream=True) as reply:
        assert reply.headers[ENDPOINT_HEADER] == sim.url


def test_a_pinned_probe_is_sent_once_or_not_at_all_and_its_errors_name_the_endpoint(
    rig, gateway, shared, sim, second, mock_server
):
    attempts = []

    async def hang_up(request):
        attempts.append(await request.read())
        request.transport.close()
        return web.Response()

    broken = mock_server(hang_up)
    rig.publish(PROBER, servers=[shared(endpoints=[opened(sim.url), opened(broken)])])
    for url, engine, status in [(broken, "0", 502), (second.url, "0", 400), (sim.url, "-1", 400)]:
        reply = gateway.post(name="probe", headers={ENDPOINT_HEADER: url, ENGINE_HEADER: engine})
        assert (reply.status_code, reply.headers[ENDPOINT_HEADER]) == (status, url)
    assert (len(attempts), sim.requests, second.requests) == (1, [], [])


@pytest.mark.parametrize(("closes", "status", "served"), [(False, 200, 1), (True, 503, 0)])
def test_a_waiting_request_does_not_fail_over_to_an_endpoint_that_has_closed(
    rig, gateway, shared, mock_server, closes, status, served
):
    reached, release = [], asyncio.Event()

    async def first_fails(request):
        if "Hello" not in await request.text():  # The gateway's own check.
            return web.Response(status=503)
        reached.append(f"http://{request.host}")
        if len(reached) > 1:
            return web.json_response({})
        await release.wait()
        return web.Response(status=503)

    async def let_go():
        release.set()

    urls = [mock_server(first_fails), mock_server(first_fails)]
    rig.publish(servers=[shared(endpoints=[opened(url) for url in urls])])
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(gateway.post)
        wait_for(lambda: reached)
        rig.publish(servers=[shared(endpoints=[closed(u) if closes and u not in reached else opened(u) for u in urls])])
        rig.run(let_go())
    assert (reply.result().status_code, len(reached) - 1) == (status, served)


def test_a_routers_error_does_not_tell_a_tenant_the_endpoint(rig, gateway, shared, mock_server):
    async def complain(request):
        return web.Response(status=500, text=f"Worker http://{request.host} failed: no route to {request.host}")

    rig.publish(servers=[shared(mock_server(complain))])
    assert gateway.post().json()["error"]["message"] == "Worker [redacted] failed: no route to [redacted]"


def test_an_impersonating_probe_carries_the_tenants_real_salt_and_spends_nothing_of_the_tenants(rig, gateway, sim):
    limited = key("b", limits=Limits(rpm=1))
    rig.publish(PROBER, tenant("a", state="verifying"), tenant("b", scope="key", keys=[limited], limits=Limits(rpm=1)))
    for target in (["a"], ["b"], ["b", "account-probe"], ["b", "account-b"], ["b", "account-b"]):
        assert gateway.post(headers=bearer("probe", *target)).status_code == 200
    assert gateway.post(name="b").status_code == 200
    a, own, named_own, named, _, real = [received.body["cache_salt"] for received in sim.requests]
    assert (a, own, named) == (SALT, named_own, real)
    assert own != real
    gateway.stop()
    assert rig.portal.ledger("requests") == 1
    lines = [json.loads(line) for line in gateway.log.getvalue().splitlines()]
    assert [(line["tenant"], line["key"], line["probe"]) for line in lines[:2]] == [
        ("a", "key-probe", True),
        ("b", "key-probe", True),
    ]


def test_impersonation_needs_the_right_key_a_tenant_in_service_and_a_shared_model(rig, gateway, shared):
    elsewhere = tenant("a", models={"chat": "own", "embed": "shared", "other": "shared"})
    rogue = tenant("c", keys=[key("c", impersonates=True)])
    second_prober = tenant("_probe-2", keys=[])
    tenants = PROBER, elsewhere, rogue, second_prober, tenant("b", state="suspended")
    rig.publish(*tenants, servers=[shared(name="own")], salts_read=False)
    tries = ["plain a", "c a", "a a", "probe nobody", "probe b", "probe a", "probe _probe-2"]
    reasons = [gateway.post(headers=bearer(*each.split())).headers.get(REFUSAL_HEADER) for each in tries]
    assert reasons == ["key", "key", "key", "key", "tenant", "model", None]
    assert [each["id"] for each in gateway.get("/v1/models", headers=bearer("probe", "a")).json()["data"]] == ["embed"]


def test_a_server_that_has_scaled_to_zero_asks_callers_to_try_again(rig, gateway, shared):
    rig.publish(servers=[replace(shared(routes=[]), urls=[])])
    reply = gateway.post()
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "10")
