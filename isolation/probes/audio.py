"""Whether an endpoint has no prefix cache, which is all that can let a route without a salt open on a shared server.

Timing cannot tell: a repeated file is also faster for the media caches, which a security owner has accepted. So the
server's metrics decide, and the control is that they count the probes. Then they are those of the engines that serve.
"""

import time

from isolation.inspection import cache_counters, cache_settings, generated_tokens
from isolation.probes.client import Sender
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import Gauge, Probe, fresh_prompt, samples_to_reach

MISS_CHANCE = 1e-3
#: vLLM updates its counters just after it has replied.
_COUNTER_DELAYS = (0, 0.1, 1)


def no_prefix_cache(gauge: Gauge, sender: Sender, url: str, api_key: str, model: str, *, engines: int) -> Finding:
    """`model` is its upstream name, and `engines` the most that the URL may hide."""
    # If the metrics are of one engine among several, a single file that goes to any other shows it.
    files = max(samples_to_reach(min(engines, 2), MISS_CHANCE), engines)
    probes = [Probe(sender, fresh_prompt(16)) for _ in range(files)]
    counters, generated = cache_counters(url, api_key, model), generated_tokens(url, api_key)
    gauge.send(probes[:1])
    # Behind a Service, each reading may be another pod's.
    settings = [cache_settings(url, api_key) for _ in range(samples_to_reach(engines, MISS_CHANCE))]
    if any(each.block and not each.confirmed_off for each in settings):
        return _cached("has prefix caching on")
    if not all(each.confirmed_off for each in settings) or counters is None or generated is None:
        return _unclear("The endpoint's metrics do not say whether it caches prompts.", "Let the portal read /metrics.")
    gauge.send(probes[1:])
    gauge.send(probes)
    for delay in _COUNTER_DELAYS:
        time.sleep(delay)
        if (counted := (generated_tokens(url, api_key) or 0) - generated) >= 2 * files:
            break
    if (after := cache_counters(url, api_key, model)) and after[1] > counters[1]:
        return _cached("found prompts in a cache, although its own prefix caching is off")
    if after is None or counted < 2 * files:
        summary = f"The endpoint's metrics counted {max(counted, 0):.0f} of {2 * files} probes, so it hides engines."
        return _unclear(summary, "List each vLLM process by its own URL.")
    if after[0] > counters[0]:
        return _cached("looks prompts up in an external cache")
    summary = f"Prefix caching is off. The server counted all {2 * files} probes, and looked none up in a cache."
    return Finding(Check.CACHE_SEPARATION, Outcome.NOT_APPLICABLE, summary, method=Method.CACHING_OFF)


def _cached(how: str) -> Finding:
    summary = f"The route takes no salt and the endpoint {how}, so the route stays closed."
    remedy = "Serve audio from a dedicated server, or from one with --no-enable-prefix-caching and no external cache."
    return Finding(Check.CACHE_SEPARATION, Outcome.NOT_APPLICABLE, summary, remedy, Method.UNSALTED)


def _unclear(summary: str, remedy: str) -> Finding:
    return Finding(Check.CACHE_SEPARATION, Outcome.INCONCLUSIVE, summary, remedy, Method.COUNTERS)
