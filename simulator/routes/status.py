"""Health, version, the model list and metrics."""

from collections.abc import Iterator
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from simulator.engine import Model
from simulator.exchange import SIMULATOR, connection_id, json_reply
from simulator.server import Simulator

_CREATED = 1_700_000_000
_SERIES = {
    "prefix_cache_queries_total": "Prompt tokens looked up in the prefix cache",
    "prefix_cache_hits_total": "Prompt tokens found in the prefix cache",
    "external_prefix_cache_queries_total": "Prompt tokens looked up in a cache outside the engine",
    "external_prefix_cache_hits_total": "Prompt tokens found in a cache outside the engine",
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
    simulator = request.app[SIMULATOR]
    text = generate_latest(_Metrics(simulator, simulator.visible_engines(connection_id(request))))
    return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


@dataclass
class _Metrics(Collector):
    simulator: Simulator
    engines: range

    def collect(self) -> Iterator[Metric]:
        simulator, faults = self.simulator, self.simulator.faults
        readings = {
            (str(rank), model.name): self._read(model, number)
            for model in simulator.models
            for rank, number in enumerate(self.engines)
        }
        for name, meaning in _SERIES.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"vllm:{name}", f"{meaning} (simulated).", labels=["engine", "model_name"])
            for labels, values in readings.items():
                family.add_metric(labels, values[name])
            yield family

        if not faults.hide_cache_config:
            # vLLM gives this one no model_name.
            config = {
                "block_size": str(faults.block_size),
                "enable_prefix_caching": str(faults.caching != "off"),
                "num_gpu_blocks": str(min((model.cache.capacity for model in simulator.models), default=0)),
            }
            info = GaugeMetricFamily(
                "vllm:cache_config_info", "Cache settings (simulated).", labels=["engine", *config]
            )
            for rank in range(faults.ranks):
                info.add_metric([str(rank), *config.values()], 1)
            yield info
        # With several ranks vLLM collects metrics from several processes, and leaves out those of the process.
        if faults.ranks == 1:
            yield GaugeMetricFamily("process_start_time_seconds", "When the simulator started.", simulator.started_at)

    def _read(self, model: Model, number: int) -> dict[str, float]:
        engine = model.engine(number)
        jobs = [
            job
            for job in self.simulator.jobs
            if job.model is model and any(sequence.engine == number for sequence in job.dispatch.sequences)
        ]
        running = [job for job in jobs if job.running]
        held_tokens = sum(job.prompt_tokens + job.completion_tokens for job in running)
        return {
            "prefix_cache_queries_total": engine.counts.queried_tokens,
            "prefix_cache_hits_total": engine.counts.hit_tokens,
            "external_prefix_cache_queries_total": engine.counts.external_queried_tokens,
            "external_prefix_cache_hits_total": engine.counts.external_hit_tokens,
            "prompt_tokens_total": engine.counts.prompt_tokens,
            "generation_tokens_total": engine.counts.completion_tokens,
            "kv_cache_usage_perc": min(1, held_tokens / (engine.cache.capacity * self.simulator.faults.block_size)),
            "num_requests_running": len(running),
            "num_requests_waiting": len(jobs) - len(running),
        }
