"""Idle Celery messages and the time to go live, beside the release. Run by hand: `./run test -s THIS_FILE`."""

import json
import statistics
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import redis
from django.conf import settings

from tests.e2e.stack import Stack
from tests.polling import wait_for
from tests.upgrade.conftest import release

__all__ = ["release"]

ROUNDS = 9


def count_messages(stack):
    """By task, over one whole sweep."""
    sent, end = Counter(), time.monotonic() + settings.SWEEP_SECONDS
    with redis.Redis.from_url(stack.secrets["settings.worker"]["SALTERN_BROKER_URL"]).monitor() as broker:
        for line in broker.listen():
            if time.monotonic() > end:
                return sent
            if line["command"].startswith("LPUSH"):
                sent[line["command"].partition('"task": ')[2].partition(",")[0].strip('"')] += 1


def time_changes(stack, seconds):
    """Each starts on a stack at rest, and ends when it is live."""

    def timed(name, change):
        time.sleep(2)
        start = time.perf_counter()
        result = change()
        seconds[name].append(time.perf_counter() - start)
        return result

    def rotate(**fields):
        pk = security.post(f"tenants/{tenant.slug}/rotations/", reason="A benchmark", **fields)["id"]
        wait_for(lambda: security.get(f"rotations/{pk}/")["status"] == "completed", "the rotation", interval=0.05)

    def revoke():
        security.post(f"keys/{tenant.key_id}/revoke/", reason="A benchmark")
        wait_for(lambda: set(tenant.statuses()) == {401}, "the revocation", interval=0.02)

    security, tenant = stack.api("security"), timed("onboarding", stack.onboard)
    timed("rotation", rotate)
    timed("emergency", lambda: rotate(emergency=True))
    timed("revocation", revoke)


def test_quiet_stack(tmp_path_factory, release):
    flags = ("--gateways", "2", "--no-examples")
    old = Stack(tmp_path_factory.mktemp("old"), *flags, cwd=release, env={"PYTHONPATH": str(release)})
    stacks = {"release": old, "today": Stack(tmp_path_factory.mktemp("new"), *flags)}
    try:
        for stack in stacks.values():
            stack.start().onboard()
        seconds = {name: defaultdict(list) for name in stacks}
        for name, stack in [*stacks.items()] * ROUNDS:
            time_changes(stack, seconds[name])
        for change in seconds["today"]:
            before, after = (statistics.median(seconds[name][change]) for name in stacks)
            print(f"\n{change}: {before:.2f} s and {after:.2f} s, {after / before:.2f} times", end="", flush=True)
        time.sleep(45)  # The last changes' wake-ups are sent once more.
        with ThreadPoolExecutor() as threads:
            before, after = threads.map(count_messages, stacks.values())
        print(f"\nIdle messages: {before.total()} and {after.total()}, {after.total() / before.total():.3f} times")
        print(json.dumps(after, indent=1))
    finally:
        for stack in stacks.values():
            stack.discard()
