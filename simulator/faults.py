"""The ways in which the simulator can differ from a single, sound vLLM 0.32.0."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from simulator.cache import BLOCK_SIZE
from simulator.shapes import Shape

MAX_ENGINES = 16
Routing = Literal["in-turn", "random", "connection", "prefix-and-salt", "prefix"]
Caching = Literal["on", "off", "silently-off"]
CachedTokens = Literal["always", "on-hit", "never", "transferred"]
Stall = Literal["before-reply", "mid-stream"]
_Seconds = Annotated[float, Meta(ge=0)]
_Positive = Annotated[int, Meta(ge=1)]
_ErrorStatus = Annotated[int, Meta(ge=400, le=599)]


class Scope(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Some of the traffic: what meets every condition that is given."""

    engines: Set[int] | None = None
    models: Set[str] | None = None
    routes: Set[str] | None = None
    shape: Shape | None = None
    streamed: bool | None = None
    # Only prompts that are longer than this.
    over_tokens: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if self.shape not in (None, *get_args(Shape)):
            raise ValueError(f"Unknown shape {self.shape!r}. Choose from: {', '.join(get_args(Shape))}.")
        if not all(route.startswith("/") for route in self.routes or ()):
            raise ValueError("Give each route as a path, such as /v1/chat/completions.")

    def covers(self, engine: int, model: str, route: str, shapes: Set[Shape], tokens: int) -> bool:
        return (
            (self.engines is None or engine in self.engines)
            and (self.models is None or model in self.models)
            and (self.routes is None or route in self.routes)
            and (self.shape is None or self.shape in shapes)
            and self.streamed in (None, "streamed" in shapes)
            and tokens > self.over_tokens
        )


class Leak(Scope, frozen=True, kw_only=True):
    """The traffic in this scope is answered as usual, but loses its salt."""


class Outage(Scope, frozen=True, kw_only=True):
    """A share of the requests in this scope fail with `status`. Without one they hang until the outage is removed."""

    status: _ErrorStatus | None = None
    share: Annotated[float, Meta(ge=0, le=1)] = 1.0


class ExternalCache(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A cache tier outside the engines, such as LMCache. It holds whole chunks, and works with `caching` off too."""

    chunk_tokens: _Positive = 256
    salted: bool = False
    # From a request's arrival until its chunks can be hit.
    fill_delay: _Seconds = 0.0
    # One store for all engines, or one for each.
    shared: bool = True
    # Whether its hits show in cached_tokens and in /metrics. They always save time.
    counted: bool = True
    # The engines that use it, if not all do.
    engines: Set[int] | None = None


_UNCOUNTED_SHARED_CACHE = ExternalCache(chunk_tokens=BLOCK_SIZE, counted=False)


@dataclass(slots=True, kw_only=True)
class Faults:
    """Read at each use, so a test may change a field while the server runs. Times are in seconds."""

    # More than one puts a router in front. Engines are numbered from 0: worker * ranks + rank.
    workers: _Positive = 1
    routing: Routing = "in-turn"
    # The data-parallel size of each worker.
    ranks: _Positive = 1
    # The router passes X-data-parallel-rank on, as a Kubernetes Service does.
    forward_rank: bool = False
    # The worker that answers /metrics. With None, each reading is routed like any other request.
    metrics_worker: int | None = 0

    leaks: list[Leak] = field(default_factory=list)
    external_cache: ExternalCache | None = None
    block_size: _Positive = BLOCK_SIZE
    # Paths that answer 200 but use the unsalted cache, as 0.13.0 does for /v1/messages.
    salt_ignored_on: set[str] = field(default_factory=set)
    # A cache beside the engine that ignores salts: its hits save time, and show in no count.
    uncounted_shared_cache: bool = False
    # "off" is reported in /metrics; "silently-off" still claims there that caching is on.
    caching: Caching = "on"
    # Leaves vllm:cache_config_info out of /metrics.
    hide_cache_config: bool = False
    # "on-hit" is 0.13.0, which reports nothing on a miss; "never" lacks --enable-prompt-tokens-details.
    # "transferred" is a decoding engine behind a prefilling one, which reports every prompt as cached.
    cached_tokens: CachedTokens = "always"

    # Validation errors quote the request body, as on 0.13.0. So do the two failures below.
    echo_salt: bool = False
    # Generation fails after its first token: an error event in a stream, otherwise a 500.
    fail_mid_stream: bool = False
    # Every inference request is answered with this status.
    fail_with_status: _ErrorStatus | None = None
    outages: list[Outage] = field(default_factory=list)
    # No route answers, not even /health, until it is cleared.
    unresponsive: bool = False
    # Started without --enable-auto-tool-choice and --tool-call-parser: chat and messages take only tool_choice "none".
    no_tool_parser: bool = False

    # For each uncached prompt token.
    prefill_delay: _Seconds = 0.00004
    # Up to this much is added to each time to first token.
    timing_noise: _Seconds = 0.0
    # Fixes the timing noise, the routing and the requests that an outage picks.
    seed: int = 0
    # Between generated tokens.
    token_delay: _Seconds = 0.0
    # Holds requests before their headers or after their first token, until it is cleared.
    stall: Stall | None = None
    # The length of a text reply that max_tokens does not cut short, instead of one sentence.
    reply_tokens: _Positive | None = None

    version: str = "0.32.0"
    # Paths that are neither served nor listed, as on an older release or another maker's server.
    missing_routes: set[str] = field(default_factory=set)
    # Listed in /openapi.json but not served, such as "POST /v1/novel".
    extra_routes: set[str] = field(default_factory=set)
    # More request fields in /openapi.json, by path.
    extra_fields: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if min(self.workers, self.ranks) < 1 or self.engines > MAX_ENGINES:
            raise ValueError(f"Workers times ranks must be from 1 to {MAX_ENGINES}.")
        if self.routing not in get_args(Routing):
            raise ValueError(f"Unknown routing {self.routing!r}. Choose from: {', '.join(get_args(Routing))}.")
        if self.metrics_worker not in (None, *range(self.workers)):
            raise ValueError(f"There is no worker {self.metrics_worker}. They are numbered 0 to {self.workers - 1}.")
        for fault in (*self.leaks, *self.outages, self.external_cache):
            if fault and (unknown := set(fault.engines or ()) - set(range(self.engines))):
                raise ValueError(f"There is no engine {min(unknown)}. They are numbered 0 to {self.engines - 1}.")

    @property
    def engines(self) -> int:
        return self.workers * self.ranks

    @property
    def external_tier(self) -> ExternalCache | None:
        return self.external_cache or (_UNCOUNTED_SHARED_CACHE if self.uncounted_shared_cache else None)

    def changed(self, changes: Mapping[str, Any]) -> "Faults":
        """A validated copy in which these fields, given as JSON values, are replaced."""
        current = msgspec.to_builtins(self)
        if unknown := changes.keys() - current.keys():
            raise ValueError(f"Unknown field {min(unknown)!r}. Choose from: {', '.join(current)}.")
        return msgspec.convert({**current, **changes}, Faults)
