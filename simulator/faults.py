"""The ways in which the simulator can differ from a sound vLLM 0.32.0."""

from dataclasses import dataclass, field
from typing import Literal

Caching = Literal["on", "off", "silently-off"]
CachedTokens = Literal["always", "on-hit", "never"]
Stall = Literal["before-reply", "mid-stream"]


@dataclass(slots=True, kw_only=True)
class Faults:
    """Read at each use, so a test may change a field while the server runs. Times are in seconds."""

    # Paths that answer 200 but use the unsalted cache, as 0.13.0 does for /v1/messages.
    salt_ignored_on: set[str] = field(default_factory=set)
    # A cache beside the engine that ignores salts: its hits save time, and show in no count.
    uncounted_shared_cache: bool = False
    # "off" is admitted in /metrics; "silently-off" still claims there that caching is on.
    caching: Caching = "on"
    # Leaves vllm:cache_config_info out of /metrics.
    hide_cache_config: bool = False
    # "on-hit" is 0.13.0, which reports nothing on a miss; "never" lacks --enable-prompt-tokens-details.
    cached_tokens: CachedTokens = "always"

    # Validation errors quote the request body, as on 0.13.0. So do the two failures below.
    echo_salt: bool = False
    # Generation fails after its first token: an error event in a stream, otherwise a 500.
    fail_mid_stream: bool = False
    # Every inference request is answered with this status.
    fail_with_status: int | None = None

    # For each uncached prompt token.
    prefill_delay: float = 0.00004
    # Up to this much is added to each time to first token, in a sequence that the seed fixes.
    timing_noise: float = 0.0
    seed: int = 0
    # Between generated tokens.
    token_delay: float = 0.0
    # Holds requests before their headers or after their first token, until it is cleared.
    stall: Stall | None = None
    # The length of a text reply that max_tokens does not cut short, instead of one sentence.
    reply_tokens: int | None = None

    version: str = "0.32.0"
    # Paths that are neither served nor listed, as on an older release or another maker's server.
    missing_routes: set[str] = field(default_factory=set)
    # Listed in /openapi.json but not served, such as "POST /v1/novel".
    extra_routes: set[str] = field(default_factory=set)
    # More request fields in /openapi.json, by path.
    extra_fields: dict[str, list[str]] = field(default_factory=dict)
