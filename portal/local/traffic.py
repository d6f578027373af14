"""A trickle of real, streamed requests from the example tenants through the gateways, so their charts have data.

The local stack runs this as a process of its own. It needs no Django, and never prints a key.
"""

import json
import math
import random
import threading
import time
import uuid
from typing import Any

import requests

from gateway.contract import ROUTES
from gateway.direct import direct_session
from gateway.environment import items, setting

SECONDS_BETWEEN_REQUESTS = 3
SECONDS_AFTER_A_REFUSAL = 2
#: The rate rises and falls by a third in this period: enough to shape a chart, and too little to raise an alert.
CYCLE_SECONDS = 900
SHARE_OF_NEW_DOCUMENTS = 0.15

_random = random.Random()  # noqa: S311


def request_for(tenant: str, model: str) -> dict[str, Any]:
    """Mostly one of a few long briefs with a new question, so that the cache has both hits and misses."""
    number = _random.randint(1, 4)
    topic = uuid.uuid4().hex[:8] if _random.random() < SHARE_OF_NEW_DOCUMENTS else f"{tenant} {number}"
    brief = " ".join(f"Rule {line} of {topic} applies to every answer." for line in range(20 * number))
    question = f"What follows for case {uuid.uuid4().hex[:8]}? " * _random.randint(1, 8)
    messages = [{"role": "system", "content": brief}, {"role": "user", "content": question}]
    return {"model": model, "messages": messages, "max_tokens": _random.randint(8, 40), "stream": True}


def trickle(tenant: str, key: str, models: list[str], gateways: list[str]) -> None:
    session = direct_session()
    session.headers["Authorization"] = f"Bearer {key}"
    while True:
        gateway = _random.choice(gateways)
        pause: float = SECONDS_AFTER_A_REFUSAL
        try:
            # The model list is in no chart, so waiting on it shows no errors for a tenant that is not being served.
            listed = session.get(f"{gateway}/v1/models", timeout=10)
            offered = [one["id"] for one in listed.json()["data"] if one["id"] in models] if listed.ok else []
            if offered:
                session.post(gateway + ROUTES["chat"], json=request_for(tenant, _random.choice(offered)), timeout=30)
                tide = 1 + math.sin(time.time() * math.tau / CYCLE_SECONDS) / 3
                pause = SECONDS_BETWEEN_REQUESTS * _random.uniform(0.5, 1.5) / tide
        except requests.RequestException as error:
            print(f"{gateway} did not answer {tenant}: {type(error).__name__}")
        time.sleep(pause)


def main() -> None:
    for sender in json.loads(setting("EXAMPLE_TRAFFIC")):
        threading.Thread(target=trickle, kwargs=sender | {"gateways": items("GATEWAY_URLS")}).start()


if __name__ == "__main__":
    main()
