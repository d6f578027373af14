"""Everything that passes between the portal and a gateway.

Nothing here is secret: keys travel as digests, and salts as Vault paths. Readers ignore fields they do not know and
new fields have defaults, so a portal and its gateways can be upgraded in either order. Times are Unix seconds.
"""

import hashlib
from decimal import Decimal
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field

from gateway.routes import ROUTE_TABLE

KEY_PREFIX = "sk-saltern-"

#: Starts the slug of a tenant that exists only for the length of an isolation check. No other slug can.
PROBE_PREFIX = "_probe-"

#: The Redis channel on which the portal announces a new `Version`. It is only a hint to fetch.
CONFIG_CHANNEL = "saltern:config"

#: Names the replica on every call to the portal, so that it is counted before it holds any config.
REPLICA_HEADER = "X-Saltern-Replica"

#: With every call: eight hex digits for the host and state folder, to tell apart processes that were given one name.
INSTANCE_HEADER = "X-Saltern-Instance"

#: With a request for config: the seconds after it at which the replica stops serving, unless it has asked again.
LEASE_HEADER = "X-Saltern-Lease"
MAX_LEASE_SECONDS = 86_400

#: With a request for config: the Kubernetes pod that the replica runs in, as NAMESPACE/NAME/UID.
POD_HEADER = "X-Saltern-Pod"
POD_PATTERN = r"[a-z0-9-]{1,63}/[a-z0-9][a-z0-9.-]{0,252}/[0-9a-f-]{1,36}"

#: With a probe key only: the index of the server URL that must serve the request, with no failover.
UPSTREAM_HEADER = "X-Saltern-Upstream"

#: With a probe key only: the URL of the endpoint that must serve the request, on a new connection and with no
#: failover. It takes precedence over `UPSTREAM_HEADER`, and the reply repeats it.
ENDPOINT_HEADER = "X-Saltern-Endpoint"

#: With a probe key only: the data-parallel rank that must serve the request.
ENGINE_HEADER = "X-Saltern-Engine"

#: On a reply that the gateway made in place of asking a server: why, as a `gateway.series.Reason`.
REFUSAL_HEADER = "X-Saltern-Refusal"

#: On a reply to a request that was served without some of its fields or tools: their names.
DROPPED_HEADER = "X-Saltern-Dropped-Fields"

#: The fields of the Vault secrets that `Salt.path` and `Server.api_key_path` name.
SALT_FIELD = "salt"
API_KEY_FIELD = "api_key"

#: The routes that config opens, by name. Each takes POST alone.
ALL_ROUTES = {name: route.path for name, route in ROUTE_TABLE.items() if not route.opens_with}
#: Those that take a salt, and those that cannot.
ROUTES = {name: path for name, path in ALL_ROUTES.items() if not ROUTE_TABLE[name].takes_upload}
AUDIO_ROUTES = {name: path for name, path in ALL_ROUTES.items() if name not in ROUTES}


LONG_PROMPT_TOKENS = 1024


class Shape(StrEnum):
    """What can take a request down another path in the server than a plain one. A request may have several."""

    STREAM = "stream"
    TOOLS = "tools"
    #: More than one sequence for a prompt.
    SEQUENCES = "sequences"
    STRUCTURED = "structured"
    #: More than one prompt, input or document.
    LIST = "list"
    #: A prompt of token ids.
    TOKENIZED = "tokenized"
    #: Embeddings of `messages` in place of `input`.
    CHAT_INPUT = "chat_input"
    #: A prompt of over `LONG_PROMPT_TOKENS`, by the gateway's estimate.
    LONG = "long"
    IMAGE = "image"
    AUDIO = "audio"
    VIDEO = "video"


class Closure(StrEnum):
    """Why a shape is closed on a route that is open."""

    LEAKS = "leaks"
    INCONCLUSIVE = "inconclusive"
    #: The server does not accept it, so it could not be probed.
    UNSUPPORTED = "unsupported"
    PENDING = "pending"


#: Under `user`, a request that names no user (`user`, or `metadata.user_id` on messages) shares with no other.
Scope = Literal["tenant", "group", "key", "user"]
TenantState = Literal["verifying", "serving", "suspended"]


def digest_of(secret: str) -> str:
    """What is stored in place of a key or token. They hold 256 random bits, so a fast unkeyed hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Version(Struct, frozen=True):
    """The number and digest of the change record that caused a config. Number 0 is the empty config."""

    number: int
    digest: str

    @property
    def etag(self) -> str:
        return f'"{self.number}-{self.digest}"'


class Limits(Struct, frozen=True):
    """None means unlimited. The budget is per calendar month in UTC."""

    rpm: int | None = None
    tpm: int | None = None
    concurrency: int | None = None
    budget: Decimal | None = None


class Price(Struct, frozen=True):
    """Per million tokens. Prompt tokens served from the cache cost `cached` in place of `prompt`."""

    prompt: Decimal = Decimal(0)
    cached: Decimal = Decimal(0)
    completion: Decimal = Decimal(0)

    def of(self, prompt_tokens: int, cached_tokens: int, completion_tokens: int) -> Decimal:
        fresh_tokens = prompt_tokens - cached_tokens
        total = fresh_tokens * self.prompt + cached_tokens * self.cached + completion_tokens * self.completion
        return total / 1_000_000


class Key(Struct, frozen=True):
    id: str
    digest: str
    #: Shared by a key and its replacements. Per-key limits, spend and the `key` cache scope follow it.
    account: str
    expires_at: float | None = None
    #: Narrows the tenant's allowlist. None leaves it whole.
    models: list[str] | None = None
    limits: Limits = field(default_factory=Limits)
    #: A probe key belongs to an isolation check. It is served while the tenant is verifying and on closed routes,
    #: is held to its own limits and not the tenant's, and is left out of usage and of the tenant's metrics.
    probe: bool = False
    #: Lets a probe key be sent as `KEY:SLUG` or `KEY:SLUG:ACCOUNT`. It then counts as a probe key of that tenant, and
    #: of that key account, for those of the tenant's models that the key's own tenant has too.
    impersonates: bool = False


class Salt(Struct, frozen=True):
    #: None until the worker has stored one. The gateway then uses a random stand-in for this tenant alone.
    path: str | None = None
    #: Set during a routine rotation: the salt that a gateway may keep using while it cannot read `path`.
    fallback_path: str | None = None


class Tenant(Struct, frozen=True):
    slug: str
    state: TenantState
    scope: Scope
    salt: Salt
    #: The allowlist, from public model name to server name. Empty allows nothing.
    models: dict[str, str]
    limits: Limits
    keys: list[Key]
    #: Names that go on working after their models were replaced, each with the name in `models` that it stands for.
    aliases: dict[str, str] = {}
    #: Its share of a full server, against the weights of the others that want it.
    weight: int = 1
    #: The body field or the `X-` header that names a request's user. Empty is the API's own field.
    user_source: str = ""


class Model(Struct, frozen=True):
    name: str
    upstream_name: str
    #: For a gateway that ignores `Server.endpoints`: the routes that are open in every shape at all of `Server.urls`.
    routes: list[str]
    price: Price = field(default_factory=Price)
    #: The context length that the server reported.
    max_tokens: int | None = None


class OpenRoute(Struct, frozen=True):
    model: str
    route: str
    #: From `Shape` to `Closure`. Plain text, so that a reader can meet names that are newer than it is.
    closed_shapes: dict[str, str] = {}


class Endpoint(Struct, frozen=True):
    """One URL of a server. With no open route it gets probes alone."""

    url: str
    version: str = ""
    routes: list[OpenRoute] = []
    #: Its data-parallel ranks, numbered from 0.
    engines: int = 1


class Server(Struct, frozen=True):
    name: str
    #: For a gateway that ignores `endpoints`: those at which every one of the models' `routes` is open.
    urls: list[str]
    models: list[Model]
    api_key_path: str | None = None
    #: Set while an API key is being replaced: tried when the server refuses the one at `api_key_path`.
    previous_api_key_path: str | None = None
    #: Body fields that the gateway does not know and passes on all the same. Never one that it refuses.
    extra_fields: list[str] = []
    #: Hosts from which the server may fetch media. Empty allows `data:` URLs alone.
    media_hosts: list[str] = []
    simulated: bool = False
    #: Every URL, with what is open there. If there are any, they replace `urls` and the models' `routes`.
    endpoints: list[Endpoint] = []
    #: The shapes that a security owner refuses on this server, whatever the evidence.
    refused_shapes: list[str] = []
    #: Sequences at once for each endpoint. Further requests wait at the gateways. None sends everything at once.
    capacity: int | None = None
    #: A router in front of it queues fairly, and is told each request's tenant.
    fair_router: bool = False


class KeyChanges(Struct, frozen=True):
    #: Those that are new or have changed, and the ids of those that are gone.
    keys: list[Key] = []
    removed: list[str] = []


class Config(Struct, frozen=True):
    """The reply to `GET gateway/config/`.

    A gateway sends the ETag of what it holds as If-None-Match, and adds `?changes=1` to get only what differs. The
    portal answers 304 when nothing does, and 409 with `Frozen` while its history is in doubt.
    """

    version: Version
    tenants: list[Tenant] = []
    servers: list[Server] = []
    #: When set, this holds only the changes since that version. Otherwise it is whole.
    since: Version | None = None
    removed_tenants: list[str] = []
    removed_servers: list[str] = []
    #: A version from a lost history that a security owner has reconciled. Only with this may the number go down.
    replaces: Version | None = None
    #: How many seconds after its last 200, 304 or renewal a gateway must stop serving.
    lifetime: int = 86_400
    #: By slug, and only for a gateway that adds `&keys=1`. Such a tenant keeps the other keys that the gateway holds,
    #: and is in `tenants`, without keys, only if more than its keys has changed.
    key_changes: dict[str, KeyChanges] = {}


class Frozen(Struct, frozen=True):
    """The body of a 409 to `GET gateway/config/`. A gateway keeps its version, and applies only what takes away.

    It asks with `unconfirmed_for`, the seconds since the portal last confirmed its config, and with `narrowed_to`,
    the ETag of the last ceiling that it has applied.
    """

    detail: str = ""
    #: The tenants and servers that have changed since then. They may be allowed no more than this says.
    ceiling: Config | None = None
    #: The version held is in the portal's history and Vault knows of no lost one, so its lifetime starts again.
    renews: bool = False
    #: The portal needs `Status.held`.
    wants_held: bool = True


class Status(Struct, frozen=True):
    """The body of `POST gateway/status/`, sent after every change of state and every few seconds."""

    replica: str
    applied: Version | None = None
    #: Why the newest config was not applied.
    error: str = ""
    #: The paths of salts, and of servers' API keys, in the applied config that this replica has not read from Vault.
    unread_salts: list[str] = []
    #: What is not working, in words for an operator.
    degraded: list[str] = []
    #: Where tenants reach this replica, and where Prometheus does.
    url: str = ""
    metrics_url: str = ""
    #: Names the gateway's request policy and salt scheme. Isolation evidence holds for one of these.
    policy: str = ""
    #: When each key was last used, for those used since the last accepted report.
    keys_used: dict[str, float] = {}
    #: The whole config being served. Sent once the portal has answered 409, for reconciling.
    held: Config | None = None
    #: The replica has stopped and has discarded its saved config, so nothing need wait for it.
    leaving: bool = False
    #: The URLs that this replica passes over, wholly or for some engine, because they hang or fail.
    ejected: list[str] = []


class Usage(Struct, frozen=True):
    """Totals for one key, model, hour and price. `prompt_tokens` includes `cached_tokens`."""

    tenant: str
    key: str
    server: str
    model: str
    hour: int
    price: Price
    requests: int
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    #: How many of the requests ended without the server's own count, and were charged an estimate.
    estimated_requests: int = 0


class UsageBatch(Struct, frozen=True):
    """The body of `POST gateway/usage/`. The portal counts an id once, however often it is sent."""

    id: str
    replica: str
    usage: list[Usage]


class Spend(Struct, frozen=True):
    """The reply to `GET gateway/usage/`: the ledger's totals for `month` (YYYY-MM), to rebuild budget counters."""

    month: str
    tenants: dict[str, Decimal] = {}
    accounts: dict[str, Decimal] = {}


class KeyAttempts(Struct, frozen=True):
    """Requests with one key that the gateway refused. `at` and `source` are those of the last."""

    digest: str
    count: int
    at: float
    source: str


class RefusedKeys(Struct, frozen=True):
    """The body of `POST gateway/refused-keys/`: the attempts since the last accepted report."""

    attempts: list[KeyAttempts]


class EndedKey(Struct, frozen=True):
    id: str
    tenant: str
    state: Literal["revoked", "expired"]


class EndedKeys(Struct, frozen=True):
    """The reply to `POST gateway/refused-keys/`: by digest, those of the keys that were once valid."""

    keys: dict[str, EndedKey] = {}
