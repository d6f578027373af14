"""What users of the release have stored. It is all put there through the release's own API."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from gateway.direct import direct_session
from tests.polling import wait_for

REQUEST = {"owner": "owner@saltern.test", "sensitivity": "internal", "models": ["sim-chat"]}
TERMS = {
    "models": ["sim-chat", "sim-embed"],
    "members": ["member@saltern.test"],
    "funder": "Département d'études",
    "data_classes": ["public", "internal"],
    "latency_objective_ms": 900,
    "rpm": 100_000,
    "tpm": 100_000_000,
    "concurrency": 50,
    "budget": "5000.50",
}


def fill_register(stack):
    """Tenants in each state, with keys and schedules."""
    operator, owner, security = map(stack.api, ("operator", "owner", "security"))
    reason, now = "Before the upgrade", datetime.now(UTC)
    for model in operator.list("models/"):
        operator.patch(f"models/{model['id']}/", prompt_price="1.5", completion_price="6", reason=reason)
    for slug in ("pending", "half-signed", "suspended"):
        operator.post("tenants/", slug=slug, name=slug.title(), **REQUEST)
    for slug in ("half-signed", "suspended"):
        owner.post(f"tenants/{slug}/approve/", reason=reason)
    security.post("tenants/suspended/confirm-isolation/", reason=reason)
    live = stack.onboard("live", **TERMS)
    wait_for(lambda: operator.get("tenants/suspended/")["status"] == "live", "the second tenant")

    revoked = owner.post("tenants/live/keys/", name="leaked")
    owner.post(f"keys/{revoked['id']}/revoke/", reason=reason)
    suspended = owner.post("tenants/suspended/keys/", name="first", rpm=10)
    operator.post("tenants/suspended/suspend/", reason=reason)
    operator.patch("tenants/live/", models=[*TERMS["models"], "sim-large"], reason=reason)
    owner.post("tenants/live/approve/", reason=reason)

    def in_days(days):
        return (now + timedelta(days=days)).isoformat()

    schedule = {"every_days": 20, "time_zone": "Europe/Oslo", "max_age_days": 40, "reason": reason}
    assert security.request("PUT", "schedules/tenant/live/", json=schedule).ok
    security.post("tenants/live/rotation-plan/one-offs/", at=in_days(5), reason=reason)
    security.post("freezes/", name="Year end", starts_at=in_days(2), ends_at=in_days(3), reason=reason)
    return SimpleNamespace(
        live=live, revoked=replace(live, key=revoked["secret"]), suspended=replace(live, key=suspended["secret"])
    )


def build_pack(stack):
    """Returns the path of its download."""
    security, today = stack.api("security"), datetime.now(UTC).date()
    pack = security.post("evidence-packs/", since=str(today - timedelta(days=1)), until=str(today))
    path = f"evidence-packs/{pack['id']}/"
    wait_for(lambda: security.get(path)["status"] == "ready", "the evidence pack")
    return f"{path}download/"


def sign_in(stack, role):
    session = direct_session()
    link = re.search(rf"{role}: .*\s+(http://\S+)", stack.output)[1]
    assert session.get(link, timeout=60).url == f"{stack.portal}/"
    return session
