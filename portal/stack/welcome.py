"""What `saltern up` prints once everything answers."""

import json
import shlex
import time
from typing import Any

import requests

from gateway.direct import direct_session

EXAMPLE_SECONDS = 60
ACCOUNTS = {
    "operator": "registers servers and requests tenants",
    "owner": "approves a tenant and issues its keys",
    "security": "confirms isolation and rotates salts",
    "auditor": "reads everything",
}


def welcome(ready: dict[str, Any], prepared: dict[str, Any], upstream: str, logs: str) -> str:
    lines = [
        "",
        "Saltern is running.",
        "",
        f"  Portal      {ready['portal']}",
        f"  Gateway     {', '.join(ready['gateways'])}",
        f"  vLLM        {upstream}",
        f"  Prometheus  {ready['prometheus']}",
        f"  Logs        {logs}",
        "",
        "Sign in with one of these links. Each works once.",
    ]
    for role, duty in ACCOUNTS.items():
        lines += ["", f"  {role}: {duty}", f"  {prepared['links'][role]}"]
    example = prepared["example"]
    if example and _served(ready["gateways"], example["key"]):
        body = {"model": example["model"], "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 16}
        invitation = "Send a request through the gateway as an example tenant:"
        curl = _curl(f"{ready['gateways'][0]}/v1/chat/completions", example["key"])
        curl += f" -H 'Content-Type: application/json' -d {shlex.quote(json.dumps(body))}"
    else:
        invitation = "List the tenants over REST as the operator:"
        curl = _curl(f"{ready['portal']}/api/v1/tenants/", ready["tokens"]["operator"])
    return "\n".join([*lines, "", invitation, "", f"  {curl}", "", "Press Ctrl-C to stop."])


def _curl(url: str, token: str) -> str:
    return f"curl {url} -H {shlex.quote(f'Authorization: Bearer {token}')}"


def _served(gateways: list[str], key: str) -> bool:
    """Wait until every gateway accepts the key. A new tenant must first get its salt and be verified."""
    deadline = time.monotonic() + EXAMPLE_SECONDS
    while not all(_accepts(gateway, key) for gateway in gateways):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def _accepts(gateway: str, key: str) -> bool:
    try:
        with direct_session() as session:
            return session.get(f"{gateway}/v1/models", headers={"Authorization": f"Bearer {key}"}, timeout=5).ok
    except requests.RequestException:
        return False
