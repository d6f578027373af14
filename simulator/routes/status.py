"""What the server tells about itself."""

from collections.abc import Iterator
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from simulator.cache import BLOCK_SIZE
from simulator.engine import Model, Simulator
from simulator.exchange import SIMULATOR, json_reply

_CREATED = 1_700_000_000
_SERIES = {
    "prefix_cache_queries_total": "Prompt tokens looked up in the prefix cache",
    "prefix_cache_hits_total": "Prompt tokens found in the prefix cache",
    "prompt_tokens_total": "Prompt tokens processed",
    "generation_tokens_total": "Tokens generated",
    "kv_cache_usage_perc": "Share of the cache that running requests hold, from 0 to 1",
    "num_requests_running": "Requests being served",
    "num_requests_waiting": "Requests waiting to be served",
}


async def health(request: web.Request) -> web.Response:
    return web.Response()


async def version(request: web.Request) -> web.Response:
    return json_reply({"version": request.app[SIMULATOR].faults.version, "simulated": True})


async def models(request: web.Request) -> web.Response:
    common = {"object": "model", "created": _CREATED, "owned_by": "saltern-simulator", "parent": None, "permission": []}
    cards = [
        {"id": model.name, "root": model.name, "max_model_len": model.max_len} | common
        for model in request.app[SIMULATOR].models
    ]
    return json_reply({"object": "list", "data": cards})


async def metrics(request: web.Request) -> web.Response:
    text = generate_latest(_Metrics(request.app[SIMULATOR]))
    return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


@dataclass
class _Metrics(Collector):
    simulator: Simulator

    def collect(self) -> Iterator[Metric]:
        readings = {model.name: self._read(model) for model in self.simulator.models}
        for name, meaning in _SERIES.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"vllm:{name}", f"{meaning} (simulated).", labels=["engine", "model_name"])
            for model_name, values in readings.items():
                family.add_metric(["0", model_name], values[name])
            yield family

        faults = self.simulator.faults
        if not faults.hide_cache_config:
            # vLLM gives this one no model_name.
            config = {
                "engine": "0",
                "block_size": str(BLOCK_SIZE),
                "enable_prefix_caching": str(faults.caching != "off"),
            }
            info = GaugeMetricFamily("vllm:cache_config_info", "Cache settings (simulated).", labels=list(config))
            info.add_metric(list(config.values()), 1)
            yield info

    def _read(self, model: Model) -> dict[str, float]:
        jobs = [job for job in self.simulator.jobs if job.model is model]
        running = [job for job in jobs if job.running]
        held_tokens = sum(job.prompt_tokens + job.completion_tokens for job in running)
        return {
            "prefix_cache_queries_total": model.queried_tokens,
            "prefix_cache_hits_total": model.usage.cached_tokens,
            "prompt_tokens_total": model.usage.prompt_tokens,
            "generation_tokens_total": model.usage.completion_tokens,
            "kv_cache_usage_perc": min(1, held_tokens / (model.cache.capacity * BLOCK_SIZE)),
            "num_requests_running": len(running),
            "num_requests_waiting": len(jobs) - len(running),
        }
