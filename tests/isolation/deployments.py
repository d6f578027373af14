"""Simulated deployments behind a stand-in for the gateway, without HTTP and on a clock that needs no waiting."""

import random
from itertools import count
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec

from gateway.contract import ENGINE_HEADER, ROUTES
from isolation.probes import client, gauge, light, separation, trial
from isolation.probes.client import Client, Reply, Sender, Target
from isolation.probes.profile import Leak, Profile
from simulator import ApiError, Model, Request, Simulator
from simulator.shapes import shapes_in

SENDER = Sender("http://gateway", "key")
MAX_LEN = 1500


def make_repeatable(monkeypatch, seed):
    chance = random.Random(seed)
    seeded = SimpleNamespace(token_bytes=chance.randbytes, token_hex=lambda size: chance.randbytes(size).hex())
    monkeypatch.setattr(gauge, "secrets", seeded)
    monkeypatch.setattr(client, "secrets", seeded)
    monkeypatch.setattr(trial, "_random", chance)


class Deployment(Client):
    def __init__(self, monkeypatch, faults, *, route="chat", other_traffic=0, latency=0.002, **model):
        super().__init__()
        self.now, self.route, self.other_traffic, self.latency = 0.0, route, other_traffic, latency
        self.model = Model("m", "embed" if route in ("embeddings", "rerank", "score") else "generate", MAX_LEN, **model)
        self.simulator = Simulator(faults=faults, models=[self.model], clock=lambda: self.now)
        self._numbers, self._chance = count(), random.Random(faults.seed)
        make_repeatable(monkeypatch, faults.seed)
        clock = SimpleNamespace(sleep=self._sleep, monotonic=lambda: self.now)
        monkeypatch.setattr(gauge, "time", clock)
        monkeypatch.setattr(light, "time", clock)
        monkeypatch.setattr(gauge, "ThreadPoolExecutor", _OneAtATime)

    def check(self, engines=8, *, earlier=None, deep=False):
        """The finding of a full check, as one of a run's four routes. `earlier` is that of the check before."""
        faults, evidence = self.simulator.faults, earlier.evidence if earlier else {}
        chance = separation.RUN_MISS_CHANCE / separation.trials_for(self.route) / 4
        pool = separation.Pool(engines, chance, faults.ranks, faults.caching == "off", deep)
        leak = Leak.load(evidence["leak"]) if "leak" in evidence else None
        shapes = [shape for shape, why in evidence.get("closed_shapes", {}).items() if why == "leaks"]
        return separation.RouteProber(self._gauge(), SENDER, pool, leak=leak, leaking_shapes=shapes).check()

    def probe_lightly(self, passed, turn=0):
        return light.probe([self.watch(passed)], SENDER, turn)[0]

    def watch(self, passed, route=None):
        return light.Watch(self._gauge(route), Profile.load(passed.evidence["profile"]), passed.method)

    def request(self, method, url, *, body, headers, **_):
        self.sent += 1
        while self._chance.random() < self.other_traffic:
            self.simulator.serve(Request(prompts=[range(40)], salt="theirs", route=ROUTES[self.route]))
        prompts = _prompts(body)
        shapes = shapes_in(body, [], pooling=self.model.task == "embed") - {"prompt-list"}
        if any(kind in (text := msgspec.json.encode(body).decode()) for kind in ("input_audio", "video_url")):
            return Reply(400, "", 0.001, b"{}", "")
        request = Request(
            prompts=prompts,
            salt=body.get("user") or body["metadata"]["user_id"],
            route=urlsplit(url).path,
            shapes=shapes | ({"media"} if "image/png" in text else set()),
            n=body.get("n", 1),
            connection=next(self._numbers),
            rank=int(headers[ENGINE_HEADER]) if ENGINE_HEADER in headers else None,
        )
        try:
            outcome = self.simulator.serve(request)
        except ApiError as error:
            return Reply(error.status, "", 0.001, b"{}", "")
        self._sleep(seconds := self.latency + outcome.seconds)
        usage = {
            "prompt_tokens": sum(map(len, prompts)),
            "prompt_tokens_details": {"cached_tokens": outcome.cached_tokens},
        }
        return Reply(200, "", seconds, msgspec.json.encode({"usage": usage}), "")

    def _gauge(self, route=None):
        block, target = self.simulator.faults.block_size, Target("m", route or self.route)
        return gauge.Gauge(self, target, block=block, context=MAX_LEN, counters=self._counters)

    def _counters(self):
        counts = [self.model.engine(number).counts for number in self.simulator.visible_engines()]
        queries = sum(c.queried_tokens for c in counts) or sum(c.external_queried_tokens for c in counts)
        return queries, sum(c.hit_tokens + c.external_hit_tokens for c in counts)

    def _sleep(self, seconds):
        self.now += seconds


class _OneAtATime:
    def __init__(self, _):
        self.map = map

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def _prompts(body):
    if "text_1" in body:
        return _prompts({"query": body["text_1"], "documents": body["text_2"]})
    if "query" in body:
        documents = body["documents"] if isinstance(body["documents"], list) else ["image"]
        return [f"{body['query']} {document}".split() for document in documents]
    given = body.get("messages") or body.get("prompt") or body["input"]
    if isinstance(given, str):
        return [given.split()]
    if isinstance(given[0], dict):
        content = given[0]["content"]
        return [["user", *(content if isinstance(content, str) else content[0]["text"]).split(), "assistant"]]
    return [given] if isinstance(given[0], int) else [text.split() for text in given]
