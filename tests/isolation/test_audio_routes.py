"""The audio routes take no salt. SALTERN_TEST_VLLM_AUDIO_URL may name a real Whisper with the key of `bench.KEY`."""

import os
from datetime import timedelta

import pytest
import requests
from django.utils import timezone

from audit.errors import Conflict
from gateway.contract import ALL_ROUTES, AUDIO_ROUTES
from isolation.actions.routes import grant_exception
from isolation.models import Standing
from isolation.probes.bodies import fields_for
from simulator import ExternalCache
from simulator.engine import Model
from tenants.actions.servers import set_refusals
from tests.isolation.bench import open_routes

REAL = os.environ.get("SALTERN_TEST_VLLM_AUDIO_URL")


def speech_server(bench, isolation="shared", url=None, **faults):
    simulator = bench.simulator(**faults)
    simulator.models[:] = [Model("speech", "transcribe", 8192)]
    settings = {"routes": ALL_ROUTES, "isolation": isolation, "hidden_engines": simulator.faults.engines}
    bench.cast.server = bench.register(url or simulator.url, **settings)
    return simulator


def accept(bench, accepted=True):
    given = {"refuse": [], "accept_audio": accepted, "reason": "Public recordings only"}
    assert bench.cast.api(bench.cast.operator).post("/api/v1/servers/pool/refusals/", given).status_code == 403
    assert bench.cast.api(bench.cast.security).post("/api/v1/servers/pool/refusals/", given).status_code == 200
    bench.catch_up()


def transcribe(bench, key):
    form = fields_for("transcriptions", "Hello") | {"model": "speech"}
    url, files = bench.gateway.url + AUDIO_ROUTES["transcriptions"], {"file": form.pop("file")}
    return requests.post(url, form, files=files, headers={"x-api-key": key}, timeout=60).status_code


def test_on_a_dedicated_server_audio_opens_whatever_it_caches(bench):
    speech_server(bench, "dedicated")
    bench.work()
    assert open_routes() == set(AUDIO_ROUTES)
    assert transcribe(bench, bench.live_key(models=["speech@pool"], isolation="dedicated")) == 200


@pytest.mark.parametrize("url", [None, *[REAL] * bool(REAL)])
def test_on_a_shared_server_audio_is_open_only_while_it_is_accepted(bench, url):
    speech_server(bench, url=url, caching="off")
    bench.work()
    assert not open_routes()
    accept(bench)
    bench.work()
    assert open_routes() == set(AUDIO_ROUTES), list(Standing.objects.values_list("route", "summary"))
    key = bench.live_key(models=["speech@pool"])
    assert transcribe(bench, key) == 200
    bench.probe_lightly()
    assert not Standing.objects.exclude(missed_probes=0).exists()
    assert bench.cast.config().servers[0].models[0].routes == []
    accept(bench, False)
    assert transcribe(bench, key) == 403
    bench.work()
    accept(bench)
    assert transcribe(bench, key) == 403, "It reopened on evidence that nothing had kept current."


def test_audio_closes_when_a_prefix_cache_appears_and_no_exception_opens_it(bench):
    simulator = speech_server(bench, caching="off")
    set_refusals(bench.cast.server, actor=bench.cast.security, refuse=[], accept_audio=True, reason="Accepted")
    bench.work()
    assert open_routes()
    simulator.faults.caching = "on"
    bench.probe_lightly()
    bench.retry()
    assert not open_routes()
    standing = Standing.objects.get(route="transcriptions")
    assert "has prefix caching on" in standing.summary
    with pytest.raises(Conflict, match="takes no salt"):
        grant_exception(standing, actor=bench.cast.security, reason="Please", expires_at=timezone.now() + timedelta(1))


@pytest.mark.parametrize(
    ("faults", "said"),
    [
        ({"external_cache": ExternalCache()}, "in a cache"),
        ({"hide_cache_config": True}, "do not say"),
        ({"workers": 2, "routing": "in-turn"}, "hides engines"),
    ],
)
def test_audio_stays_closed_unless_the_absence_of_a_cache_is_measured(bench, faults, said):
    speech_server(bench, caching="off", **faults)
    accept(bench)
    bench.work()
    assert not open_routes()
    assert said in Standing.objects.get(route="translations").summary
