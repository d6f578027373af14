"""Moves a model of 30 tenants under traffic to a new server on a real stack, and then to a model of another name.

    python -m pytest -s tests/benchmarks/model_move.py

The servers are simulated. The move is asked for and confirmed in Chromium, while the new server is being checked.
"""

import itertools
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import requests

from simulator import serve_in_thread
from tests.e2e.api import LiveTenant
from tests.e2e.conftest import own_stack  # noqa: F401
from tests.polling import wait_for

TENANTS, SENDERS = 30, 6
PICTURES = os.environ.get("SALTERN_TEST_SCREENSHOTS")


def onboard_all(stack):
    slugs, owner = [f"team-{number:02}" for number in range(TENANTS)], stack.api("owner")
    for slug in slugs:
        terms = {"name": slug.title(), "owner": "owner@saltern.test", "sensitivity": "internal", "models": ["sim-chat"]}
        stack.api("operator").post("tenants/", slug=slug, **terms)
        owner.post(f"tenants/{slug}/approve/", reason="Needed")
        stack.api("security").post(f"tenants/{slug}/confirm-isolation/", reason="Enough")
    wait_for(lambda: len(owner.list("tenants/", status="live")) == TENANTS, "all to go live", timeout=240, interval=1)
    keys = {slug: owner.post(f"tenants/{slug}/keys/", name="own", models=["sim-chat"]) for slug in slugs}
    tenants = [LiveTenant(slug, key["secret"], key["id"], "sim-chat", stack.gateways) for slug, key in keys.items()]
    wait_for(lambda: set(tenants[-1].statuses()) == {200}, "the last key to work")
    return tenants


@contextmanager
def traffic(tenants):
    """Each tenant in turn, at both gateways, streamed and not. Gives a count of the outcomes."""
    outcomes, stop = Counter(), threading.Event()

    def send(share):
        for gateway, stream, tenant in itertools.cycle(itertools.product((0, 1), (True, False), share)):
            if stop.wait(0.05):
                return
            try:
                reply = tenant.chat(gateway=gateway, stream=stream, max_tokens=8)
                whole = reply.ok and '"sim-chat"' in reply.text and ("[DONE]" in reply.text or not stream)
                outcomes["ok" if whole else f"{reply.status_code} {reply.text[:200]}"] += 1
            except requests.RequestException as error:
                outcomes[type(error).__name__] += 1

    with ThreadPoolExecutor(SENDERS) as pool:
        senders = [pool.submit(send, tenants[number::SENDERS]) for number in range(SENDERS)]
        try:
            yield outcomes
        finally:
            stop.set()
    for sender in senders:
        sender.result()


def picture(page, name):
    if PICTURES:
        page.screenshot(path=Path(PICTURES, f"{name}.png"), full_page=True)


def test_thirty_tenants_move_with_no_failed_request(own_stack, new_page):  # noqa: F811
    with own_stack("--gateways", "2", "--no-examples") as stack, serve_in_thread(key="new-key") as vllm:
        operator, tenants = stack.start().api("operator"), onboard_all(stack)
        asking, confirming = (stack.sign_in(new_page(base_url=stack.portal), who) for who in ("operator", "security"))

        def model(reference):
            return next(
                each["id"] for each in operator.list("models/") if f"{each['name']}@{each['server']}" == reference
            )

        def replace(old, new):
            old, (name, _, server) = model(old), new.partition("@")
            asking.goto(f"/models/{old}/overview/")
            picture(asking, f"{name}-1-model")
            asking.get_by_role("link", name="Replace", exact=True).click()
            asking.get_by_label(f"{name} on {server}").check()
            asking.get_by_label("Reason").fill("The old GPUs go back on Friday.")
            picture(asking, f"{name}-2-ask")
            asking.get_by_role("button", name="Ask for the replacement").click()
            confirming.goto("/")
            confirming.get_by_role("link", name="Review and confirm").click()
            confirming.get_by_label("Reason").fill("Same isolation as before.")
            picture(confirming, f"{name}-3-confirm")
            confirming.get_by_role("button", name="Confirm replacement").click()
            began = time.monotonic()
            picture(confirming, f"{name}-4-waiting")
            print(f"\nConfirmed: {[step['detail'] for step in steps(old) if not step['done']]}")
            wait_for(lambda: all(step["done"] for step in steps(old)), "the move", timeout=240, interval=0.3)
            print(f"On {new} {time.monotonic() - began:.1f} s after the confirmation, with {outcomes.total()} sent")
            asking.reload()
            picture(asking, f"{name}-5-moved")
            assert [each["placement"] for each in operator.list("tenants/")] == [{name: server}] * TENANTS
            operator.post(f"models/{old}/retire/", reason="Replaced")

        def steps(old):
            return operator.get(f"models/{old}/")["replacement"]["steps"]

        def is_checked(tenant):
            return all(step["done"] for step in operator.get(f"tenants/{tenant.slug}/")["checklist"])

        with traffic(tenants) as outcomes:
            operator.post("servers/", name="new", urls=[vllm.url], api_key="new-key", hidden_engines=1)
            replace("sim-chat@simulator", "sim-chat@new")
            operator.post("servers/simulator/retire/", reason="Empty")
            replace("sim-chat@new", "sim-large@new")
            sent = outcomes.total()
            wait_for(lambda: all(map(is_checked, tenants)), "the tenants' checks there", timeout=120, interval=2)
            wait_for(lambda: outcomes.total() > sent + 4 * TENANTS, "more traffic")

        print(f"{dict(outcomes)}; hits across salts on the new server: {vllm.cross_salt_hits}")
        assert set(outcomes) == {"ok"}
        assert vllm.cross_salt_hits == 0
        usage = f"models/{model('sim-large@new')}/usage/"
        wait_for(lambda: all(row["usage"]["requests"] for row in operator.list(usage)), "every tenant's usage")
