import asyncio
import json
from decimal import Decimal
from pathlib import Path

import aiohttp
import pytest
import requests

from gateway import series
from gateway.contract import PROBE_PREFIX, ROUTES, Limits, Price, Salt
from gateway.sync.portal import PortalError
from gateway.sync.spool import Spool
from tests.gateway.configs import POOLING, body, key, secret, tenant
from tests.polling import wait_for

COUNTS = ("requests", "prompt_tokens", "cached_tokens", "completion_tokens")


def spooled(gateway, pattern="*.json"):
    return list((gateway.settings.state / "usage").glob(pattern))


def test_the_ledger_equals_the_servers_own_count_on_every_route(rig, gateway, sim, shared):
    price = Price(Decimal("0.15"), Decimal("0.015"), Decimal("0.6"))
    rig.publish(servers=[shared(price=price)])
    for route in ROUTES:
        assert gateway.post(route, text=f"{route} " * 60).ok
        if route not in POOLING:
            assert gateway.post(route, text=f"{route} " * 60, stream=True).text
    assert gateway.post(messages=None).status_code == 400
    gateway.stop()
    assert {name: rig.portal.ledger(name) for name in COUNTS} == {name: getattr(sim.usage, name) for name in COUNTS}
    assert sim.usage.cached_tokens > 0
    assert rig.portal.ledger("estimated_requests") == 0
    rows = [row for batch in rig.portal.batches for row in batch.usage]
    assert {(row.tenant, row.key, row.server, row.price, row.hour % 3600) for row in rows} == {
        ("a", "key-a", "shared", price, 0)
    }


def test_batches_wait_on_disk_and_keep_their_id_until_the_portal_takes_them(rig, gateway):
    rig.portal.usage_failure = 500
    gateway.post()
    wait_for(lambda: "Usage is waiting" in " ".join(gateway.status.degraded))
    gateway.restart()
    rig.portal.usage_failure = None
    wait_for(lambda: not spooled(gateway))
    assert len(rig.portal.batches) > 1
    assert rig.portal.ledger("requests") == 1


def test_a_backlog_is_listed_once_however_long_the_portal_is_away_and_then_sent_in_order(tmp_path, monkeypatch):
    listings, glob, taken = [], Path.glob, []
    monkeypatch.setattr(Path, "glob", lambda folder, pattern: listings.append(pattern) or glob(folder, pattern))

    class Portal:
        is_away = True

        async def send_usage(self, batch):
            if self.is_away:
                raise PortalError("The portal does not answer.")
            taken.append(batch.decode())

    async def outage():
        spool = Spool(tmp_path, Portal(), "replica")
        for name in "1234":
            (tmp_path / f"{name}.json").write_text(name)
            await spool.send()
        assert listings.count("*.json") == 1
        Portal.is_away = False
        await spool.send()

    asyncio.run(outage())
    assert taken == ["1", "2", "3", "4"]


def test_a_batch_that_the_portal_refuses_is_set_aside_and_reported(rig, gateway):
    rig.portal.usage_failure = 400
    gateway.post()
    wait_for(lambda: "refused" in " ".join(gateway.status.degraded))
    assert (len(spooled(gateway, "*.refused")), spooled(gateway)) == (1, [])


def test_a_dropped_stream_cancels_the_call_and_is_charged_a_marked_estimate(rig, gateway, sim):
    sim.faults.stall = "mid-stream"
    with gateway.post(stream=True, text="salt " * 100) as reply:
        next(line for line in reply.iter_lines(None) if b'"content"' in line and b'"role"' not in line)
    wait_for(lambda: sim.requests[-1].disconnected)
    wait_for(lambda: rig.portal.ledger("estimated_requests") == 1)
    assert rig.portal.ledger("completion_tokens") == 1
    assert 100 < rig.portal.ledger("prompt_tokens") < 200
    assert gateway.metric(series.REQUESTS, tenant="a", model="chat", outcome="cancelled") == 1
    assert gateway.metric(series.OPEN_REQUESTS) == 0


def test_probe_traffic_is_in_neither_the_ledger_nor_the_metrics(rig, gateway):
    rig.publish(tenant(keys=[key("probe", probe=True)]), tenant(f"{PROBE_PREFIX}1", salt=Salt()))
    assert PROBE_PREFIX not in gateway.internal("/metrics").text
    assert gateway.post(name="probe", cache_salt="x", max_tokens=1).ok
    gateway.get("/metrics", "probe")
    assert not [sample for sample in gateway.samples() if "tenant" in sample.labels and sample.value]
    gateway.stop()
    assert not rig.portal.batches


def test_a_tenants_series_start_at_zero_and_count_its_traffic_and_signs_of_probing(
    stopped_redis_clock, rig, gateway, sim
):
    rig.publish(tenant(limits=Limits(rpm=3)))
    chat = {"tenant": "a", "model": "chat"}
    watched = [
        (series.REQUESTS, chat | {"outcome": "ok"}),
        (series.REQUESTS, chat | {"outcome": "throttled"}),
        (series.REFUSALS, {"tenant": "a", "reason": "path"}),
        (series.CLIENT_SALTS, {"tenant": "a"}),
        (series.ONE_TOKEN_REQUESTS, {"tenant": "a"}),
        (f"{series.FIRST_TOKEN_SECONDS}_count", chat),
        (f"{series.DURATION_SECONDS}_bucket", chat | {"le": "+Inf"}),
        (series.COMPLETION_TOKENS, chat),
        (series.PROMPT_TOKENS, chat),
    ]
    assert {gateway.metric(name, **labels) for name, labels in watched} == {0}
    assert gateway.post(stream=True, cache_salt="mine").text
    gateway.post(max_tokens=1, headers={"X-Cache-Salt": "mine"})
    gateway.post()
    gateway.post()
    gateway.get("/metrics")
    assert [gateway.metric(name, **labels) for name, labels in watched] == [
        *(3, 1, 1, 2, 1, 2, 3, 9),
        sim.usage.prompt_tokens,
    ]
    rig.publish(removed=["a"])
    assert not [sample for sample in gateway.samples() if sample.labels.get("tenant") == "a"]


@pytest.mark.slow
def test_a_thousand_made_up_models_and_paths_add_no_series(rig, gateway):
    async def send_all():
        async with aiohttp.ClientSession(gateway.url, headers={"Authorization": f"Bearer {secret('a')}"}) as session:
            for n in range(500):
                for path in (f"/made-up/{n}", ROUTES["chat"]):
                    async with session.post(path, json=body("chat", model=f"made-up-{n}")) as reply:
                        await reply.read()

    before = len(gateway.samples())
    rig.run(send_all())
    assert len(gateway.samples()) == before
    assert [gateway.metric(series.REFUSALS, tenant="a", reason=reason) for reason in ("path", "model")] == [500, 500]


@pytest.mark.slow
def test_prometheus_reads_the_series_whatever_a_model_is_called(rig, gateway, start_prometheus):
    rig.publish(tenant("b", models={'odd "name" \\ \n é': "shared"}))
    prometheus = start_prometheus({"gateway": [gateway.settings.internal.url]})
    gateway.post()
    query = {"query": f'sum({series.REQUESTS}{{tenant="a",outcome="ok"}}) == 1'}
    wait_for(lambda: requests.get(f"{prometheus.url}/api/v1/query", query).json()["data"]["result"])


def test_each_request_has_one_log_line_that_says_whose_it_was(gateway):
    reply = gateway.post(text="A private prompt")
    gateway.post(name="stranger")
    gateway.stop()
    output = gateway.log.getvalue().decode()
    served, refused = map(json.loads, output.splitlines())
    expected = {"tenant": "a", "key": "key-a", "route": "chat", "model": "chat", "status": 200, "config_version": 1}
    assert served.items() >= (expected | {"request": reply.headers["X-Request-Id"], "completion_tokens": 4}).items()
    assert served["duration_ms"] > 0
    assert (refused["tenant"], refused["status"], refused["reason"]) == (None, 401, "key")
    assert "private" not in output
