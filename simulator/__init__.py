"""A simulated vLLM, for tests and for trying Saltern without a GPU. It says so wherever it shows.

As a process, on loopback (`--help` lists the faults):

    SALTERN_SIMULATOR_KEY=secret python -m simulator --port 8000

In a test:

    with serve_in_thread(key="secret", record=True) as sim:
        sim.faults.salt_ignored_on = {"/v1/messages"}
        ...  # call sim.url
        assert sim.requests[-1].body["cache_salt"] == expected
        assert sim.usage.cached_tokens == 0

`create_app(Simulator(...))` is the same server as an aiohttp application, for the caller's own event loop. Without
HTTP and without waiting, for property tests:

    sim = Simulator(faults=Faults(workers=4, routing="random", leaks=[Leak(engines={2})]), clock=lambda: now)
    outcome = sim.serve(Request(prompts=[range(1200)], salt="a", shapes={"streamed"}))
    outcome.cached_tokens, outcome.seconds  # what a client sees
    sim.cross_salt_hits, sim.engine_counts  # what really happened

`sim-chat` and `sim-large` serve chat, completions, responses and Anthropic messages. `sim-embed` serves embeddings and
rerank which, as on vLLM, report no `cached_tokens`: their hits show in timing and in /metrics. The key guards /v1 and
/simulator, so /invocations, /tokenize, /pause, /resume and /abort_requests act for anyone.

The prefix cache is real: salted, in blocks of 16 tokens by default, and a hit shortens the time to the first token.
The model is not. A token is a word of up to ten letters or any other single character, and the reply is a fixed
sentence, unless the request forces a tool call or JSON. Sampling fields and stop strings have no effect, and media is
never fetched.
"""

# ruff: noqa: E402 (a module gets its old names as it is imported, so forwarding has to be set up first)
from forwarding import forward

forward(__name__)

from simulator.app import create_app
from simulator.engine import EngineCounts, Model, Usage
from simulator.errors import ApiError
from simulator.faults import ExternalCache, Faults, Leak, Outage, Routing
from simulator.server import Outcome, Received, Simulator
from simulator.serving import serve_in_thread
from simulator.shapes import Request, Shape

__all__ = [
    "ApiError",
    "EngineCounts",
    "ExternalCache",
    "Faults",
    "Leak",
    "Model",
    "Outage",
    "Outcome",
    "Received",
    "Request",
    "Routing",
    "Shape",
    "Simulator",
    "Usage",
    "create_app",
    "serve_in_thread",
]
