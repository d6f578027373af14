"""Three tenants for a newcomer to look at. Two are approved, and one waits so that there is something to sign."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

from audit.actions import audited_transaction
from audit.actors import Actor
from tenants.actions import keys, requests, servers, signing
from tenants.models import Key, Person, ServedModel, Server, Status, Tenant
from tenants.models.credentials import usable
from tenants.queries import approvals

REASON = "An example, loaded by the local stack."
KEY_NAME = "printed at start-up"
TRAFFIC_KEY_NAME = "example traffic"
CHAT_MODEL = "sim-chat"
CHAT_MODELS = (CHAT_MODEL, "sim-large", "sim-private", "sim-legacy")

#: Of a million prompt, cached and completion tokens.
PRICES = {"sim-chat": ("0.2", "0.02", "0.6"), "sim-large": ("1.5", "0.15", "4.5"), "sim-embed": ("0.02", "0.02", "0")}
MONTHLY_COST = Decimal(1800)

APPROVED: dict[str, dict[str, Any]] = {
    "support-assistant": {
        "name": "Support assistant (example)",
        "funder": "Customer care",
        "sensitivity": "confidential",
        "data_classes": ["customer messages"],
        "isolation_reason": "Other tenants are internal teams, and the cache is salted.",
        "models": [CHAT_MODEL, "sim-embed"],
        "rpm": 600,
        "tpm": 400_000,
        "concurrency": 20,
        "budget": Decimal(250),
        "latency_objective_ms": 500,
    },
    "code-review": {
        "name": "Code review (example)",
        "funder": "Engineering",
        "sensitivity": "internal",
        "data_classes": ["source code"],
        "isolation_reason": "Source code is readable by all staff.",
        "models": [CHAT_MODEL, "sim-large"],
        "rpm": 300,
        "budget": Decimal(100),
        "latency_objective_ms": 1500,
    },
}
WAITING: dict[str, dict[str, Any]] = {
    "contract-search": {
        "name": "Contract search (example)",
        "funder": "Legal",
        "sensitivity": "confidential",
        "data_classes": ["contracts"],
        "isolation_reason": "No regulated data; each key gets a cache of its own.",
        "cache_scope": "key",
        "models": [CHAT_MODEL, "sim-embed"],
        "rpm": 120,
    },
}


@audited_transaction
def load(server: Server, accounts: dict[str, Person], *, actor: Actor) -> dict[str, str] | None:
    """Enter the examples into an empty register. Gives a fresh key for the printed curl line, if one can work."""
    if not Tenant.objects.exists():
        _enter(server, accounts, actor)
    for key in Key.objects.filter(usable(), name=KEY_NAME, owner=None):
        keys.revoke_key(key, actor=actor, reason="A new key is printed at each start.")
    serving = Tenant.objects.filter(status__in=[Status.PROVISIONING, Status.VERIFYING, Status.LIVE])
    tenant = serving.filter(slug__in=APPROVED, allowlist__name=CHAT_MODEL, allowlist__server=server).first()
    return {"key": keys.issue_key(tenant, actor=actor, name=KEY_NAME)[1], "model": CHAT_MODEL} if tenant else None


def senders(server: Server, *, actor: Actor) -> list[dict[str, Any]]:
    return issue_traffic_keys(APPROVED if server.simulated else (), actor=actor)


@audited_transaction
def issue_traffic_keys(slugs: Collection[str], *, actor: Actor) -> list[dict[str, Any]]:
    """A fresh key for each of these examples, with which `portal.local.traffic` sends requests to the simulators."""
    for key in Key.objects.filter(usable(), name=TRAFFIC_KEY_NAME, owner=None):
        keys.revoke_key(key, actor=actor, reason="The example traffic gets new keys at each start.")
    found = []
    for tenant in Tenant.objects.filter(slug__in=slugs):
        models = [model.name for model in tenant.allowlist.filter(server__simulated=True, name__in=CHAT_MODELS)]
        if tenant.is_approved and models:
            _, secret = keys.issue_key(tenant, actor=actor, name=TRAFFIC_KEY_NAME)
            found.append({"tenant": tenant.slug, "key": secret, "models": models})
    return found


def set_prices(model: ServedModel, prices: Sequence[str], *, actor: Actor, reason: str) -> None:
    named = zip(("prompt_price", "cached_price", "completion_price"), prices, strict=True)
    servers.change_model(model, actor=actor, reason=reason, **{name: Decimal(price) for name, price in named})


def onboard(slug: str, terms: dict[str, Any], accounts: dict[str, Person]) -> Tenant:
    owner = accounts["owner"]
    tenant = requests.request_tenant(actor=accounts["operator"], slug=slug, owner=owner.email, reason=REASON, **terms)
    if slug not in WAITING:
        request = approvals.open_requests().get(tenant=tenant)
        for partner in filter(None, (line.partner for line in approvals.lines(request))):
            signing.agree_to_share(request, partner, actor=owner, reason=REASON)
        signing.approve(tenant, actor=owner, reason=REASON)
        signing.confirm_isolation(tenant, actor=accounts["security"], reason=REASON)
    return tenant


def _enter(server: Server, accounts: dict[str, Person], actor: Actor) -> None:
    for model in server.served_models.filter(name__in=PRICES):
        set_prices(model, PRICES[model.name], actor=actor, reason=REASON)
    servers.change_server(server, actor=actor, reason=REASON, monthly_cost=MONTHLY_COST)
    for slug, terms in (APPROVED | WAITING).items():
        onboard(slug, terms, accounts)
