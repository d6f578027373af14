"""Five more tenants, with a sharing group, a dedicated server, a server that leaks, and planned rotations.

They are entered once the first three are served, so that their checks do not hold those up.
"""

from datetime import time, timedelta
from decimal import Decimal
from typing import Any

import msgspec
from django.utils import timezone

from audit.actions import audited_transaction
from portal.local import examples
from portal.local.examples import REASON
from portal.local.setup import ACCOUNTS, ACTOR
from rotation.actions import schedules
from rotation.queries.schedules import schedule_at
from tenants.actions import policy, retirement, servers
from tenants.models import Person, Server, SharingGroup, Tenant

GROUP = "example-research"
DEDICATED, LEAKY = "example-dedicated", "example-leaky"

SERVERS: dict[str, dict[str, Any]] = {
    DEDICATED: {"isolation": "dedicated", "routes": ["chat", "completions"], "monthly_cost": Decimal(900)},
    LEAKY: {"routes": ["chat", "completions", "messages"], "monthly_cost": Decimal(400)},
}
#: Of a million prompt, cached and completion tokens.
PRICES = {DEDICATED: ("0.8", "0.08", "2.4"), LEAKY: ("0.1", "0.01", "0.3")}

_RESEARCH = {
    "funder": "Research",
    "sensitivity": "internal",
    "data_classes": ["papers", "experiment notes"],
    "isolation_reason": "One team runs both tenants, and their prompts share long briefs.",
    "group": GROUP,
    "models": ["sim-large"],
}
TENANTS: dict[str, dict[str, Any]] = {
    "research-chat": {"name": "Research chat (example)", **_RESEARCH, "rpm": 200, "budget": Decimal(400)},
    "research-evals": {"name": "Research evaluations (example)", **_RESEARCH, "tpm": 900_000, "concurrency": 8},
    "hr-cases": {
        "name": "HR cases (example)",
        "funder": "People",
        "sensitivity": "regulated",
        "data_classes": ["health records", "personnel files"],
        "isolation": "dedicated",
        "isolation_reason": "The policy puts regulated data on a server of its own.",
        "models": ["sim-private"],
        "rpm": 60,
        "latency_objective_ms": 2000,
    },
    "sales-notes": {
        "name": "Sales notes (example)",
        "funder": "Sales",
        "sensitivity": "confidential",
        "data_classes": ["call notes"],
        "isolation_reason": "Each seller gets a cache of their own.",
        "cache_scope": "user",
        "models": [examples.CHAT_MODEL, "sim-legacy"],
        "rpm": 240,
        "budget": Decimal(150),
    },
    "docs-helper": {
        "name": "Documentation helper (example)",
        "funder": "Engineering",
        "sensitivity": "public",
        "data_classes": ["published manuals"],
        "isolation_reason": "Everything that it sends is already published.",
        "models": ["sim-legacy", "sim-embed"],
        "rpm": 900,
        "budget": Decimal(60),
    },
}


class Simulators(msgspec.Struct):
    #: By the server's name.
    urls: dict[str, str]
    key: str


def prepare(simulators: Simulators) -> list[dict[str, Any]]:
    """Safe to run at every start. Gives the senders of all the example traffic."""
    is_due = not SharingGroup.objects.filter(name=GROUP) and Tenant.objects.filter(slug__in=examples.APPROVED).exists()
    for name, url in simulators.urls.items():
        connection: dict[str, Any] = {"actor": ACTOR, "urls": [url], "api_key": simulators.key}
        server = Server.objects.filter(name=name).first()
        if server is None and is_due:
            servers.register_server(name=name, hidden_engines=1, **connection, **SERVERS[name])
        elif server and not server.retired_at and server.urls != [url]:
            servers.reconnect_server(server, reason="Its simulator has moved to another port.", **connection)
    if is_due:
        _enter()
    return examples.issue_traffic_keys([*examples.APPROVED, *TENANTS], actor=ACTOR)


@audited_transaction
def _enter() -> None:
    people = {name: Person.objects.get(email=f"{name}@saltern.test") for name in ACCOUNTS}
    by_operator: dict[str, Any] = {"actor": people["operator"], "reason": REASON}
    models = {name: Server.objects.get(name=name).served_models.get() for name in SERVERS}
    for name, model in models.items():
        examples.set_prices(model, PRICES[name], **by_operator)
    policy.create_group(actor=people["security"], name=GROUP, purpose="An example: two tenants of one team.")
    tenants = {slug: examples.onboard(slug, terms, people) for slug, terms in TENANTS.items()}
    retirement.deprecate_model(
        models[LEAKY],
        actor=people["operator"],
        retires_on=timezone.localdate() + timedelta(days=21),
        reason=f"An example. Its server ignores salts on one route: move to {examples.CHAT_MODEL}.",
    )
    _plan_rotations(tenants, actor=people["security"], reason=REASON)


def _plan_rotations(tenants: dict[str, Tenant], **by: Any) -> None:
    night = timezone.now().replace(hour=2, minute=0, second=0, microsecond=0)
    weekend: dict[str, Any] = {"window_days": ["sat", "sun"], "window_start": time(1), "window_end": time(5)}
    schedules.set_schedule(schedule_at("group", GROUP), every_days=14, **weekend, **by)
    schedules.set_schedule(schedule_at("tenant", "hr-cases"), every_days=7, **by)
    for days, slug in enumerate(("sales-notes", "docs-helper", "research-chat"), 1):
        schedules.add_one_off(tenants[slug], at=night + timedelta(days=days), **by)
    launch: dict[str, Any] = {"starts_at": night + timedelta(days=5), "ends_at": night + timedelta(days=8)}
    schedules.add_freeze(name="Launch week (example)", tenant=tenants["docs-helper"], **launch, **by)
