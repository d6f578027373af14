"""The names and label values of a gateway's Prometheus series, for the portal's queries and the gateway alike.

Every label value comes from the config or from a list below, never from a request, so the count of series is bounded.
Probe traffic is in none of the tenant series.
"""

from enum import StrEnum

#: Counter by `tenant`, `model` and `outcome`, of every request with a tenant's key except for the model list.
#: `model` is empty when the request was refused before an allowed model was named.
REQUESTS = "saltern_requests_total"
#: Counter by `tenant` and `reason`. `tenant` is empty without a valid key.
REFUSALS = "saltern_refusals_total"

#: Counters by `tenant` and `model`. Prompt tokens include the cached ones.
PROMPT_TOKENS = "saltern_prompt_tokens_total"
CACHED_TOKENS = "saltern_cached_tokens_total"
COMPLETION_TOKENS = "saltern_completion_tokens_total"

#: Histograms by `tenant` and `model`, of successful requests. The first token is seen only in a stream, or in a
#: reply of a single token.
FIRST_TOKEN_SECONDS = "saltern_first_token_seconds"  # noqa: S105
DURATION_SECONDS = "saltern_request_duration_seconds"
#: Of the first token. Usual latency objectives lie on a bound, so that whether one is met is counted, not interpolated.
BUCKETS = (
    0.01,
    0.025,
    0.05,
    0.075,
    0.1,
    0.15,
    0.2,
    0.3,
    0.4,
    0.5,
    0.75,
    1.0,
    1.5,
    2.0,
    3.0,
    5.0,
    10.0,
    30.0,
    60.0,
    300.0,
)
DURATION_BUCKETS = (0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)

#: Histogram by `tenant` and `model`, of the time that requests waited for a place on a server with a capacity.
WAIT_SECONDS = "saltern_wait_seconds"
WAIT_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
#: Counter by `tenant` and `server`: sequences times the seconds that they were open there, counted when they end.
SEQUENCE_SECONDS = "saltern_sequence_seconds_total"

#: Counters by `tenant`, of the signs of cache probing. The third sign is `REFUSALS` with the reason `path`.
CLIENT_SALTS = "saltern_client_salts_total"
ONE_TOKEN_REQUESTS = "saltern_one_token_requests_total"  # noqa: S105

#: Gauges of the replica itself, without labels.
CONFIG_VERSION = "saltern_gateway_config_version"
CONFIG_EXPIRY = "saltern_gateway_config_expiry_timestamp_seconds"
LEASE = "saltern_gateway_lease_seconds"
DEGRADED = "saltern_gateway_degraded"
UNREAD_SALTS = "saltern_gateway_unread_salts"
OPEN_REQUESTS = "saltern_gateway_open_requests"
WAITING_REQUESTS = "saltern_gateway_waiting_requests"
HELD_BYTES = "saltern_gateway_held_bytes"
EJECTED_ENDPOINTS = "saltern_gateway_ejected_endpoints"


class Outcome(StrEnum):
    OK = "ok"
    #: The gateway refused it for one of the tenant's limits, or because the server stayed full.
    THROTTLED = "throttled"
    #: The gateway refused it for anything else that the caller can put right.
    REFUSED = "refused"
    #: The server answered 4xx.
    CLIENT_ERROR = "client_error"
    #: The server or the gateway failed.
    SERVER_ERROR = "server_error"
    #: The caller left before the end.
    CANCELLED = "cancelled"


class Reason(StrEnum):
    """Why the gateway refused a request. Also the `code` of the error and the value of the refusal header."""

    PATH = "path"
    #: In `REFUSALS` alone, in place of `path`: one that ordinary clients try, and so no sign of probing.
    UNSUPPORTED = "unsupported"
    KEY = "key"
    TENANT = "tenant"
    BODY = "body"
    MODEL = "model"
    ROUTE = "route"
    FIELD = "field"
    RPM = "rpm"
    TPM = "tpm"
    CONCURRENCY = "concurrency"
    BUDGET = "budget"
    CAPACITY = "capacity"
    UNAVAILABLE = "unavailable"
