"""The main job on a real deployment: onboard two tenants, hit, miss, rotate. Prints its times and what the checks cost.

    python -m tests.benchmarks.real_vllm URL --key KEY [--hidden-engines N] [--checkout FOLDER]

`--checkout` runs the stack from another copy of Saltern, such as the previous release, for a ratio of the times.
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.e2e.api import LiveTenant
from tests.e2e.stack import ROOT, Stack
from tests.e2e.test_main_job import long_prompt, rotate
from tests.polling import wait_for

TIMEOUT = 1800
#: Enough for a salt's repeat to meet its own engine again behind a router.
REPEATS = 6


def request_tenant(stack, slug, model):
    terms = {"name": slug, "owner": "owner@saltern.test", "sensitivity": "internal", "models": [f"{model}@real"]}
    stack.api("operator").post("tenants/", slug=slug, **terms)
    stack.api("owner").post(f"tenants/{slug}/approve/", reason="For a benchmark")
    stack.api("security").post(f"tenants/{slug}/confirm-isolation/", reason="For a benchmark")


def wait_until_live(stack, slug, model):
    owner = stack.api("owner")
    wait_for(
        lambda: owner.get(f"tenants/{slug}/")["status"] == "live", f"{slug} to go live", timeout=TIMEOUT, interval=1
    )
    key = owner.post(f"tenants/{slug}/keys/", name="first")
    tenant = LiveTenant(slug, key["secret"], key["id"], model, stack.gateways)
    wait_for(lambda: tenant.statuses() == [200], "the key to be accepted")
    return tenant


def main_job(stack, a, b):
    prompt = long_prompt()
    seen = {"A": a.cached_tokens(prompt), "A again": max(a.cached_tokens(prompt) for _ in range(REPEATS))}
    seen["B with A's salt"] = b.cached_tokens(prompt, cache_salt=stack.salt_of(a.slug))
    rotate(stack, a.slug)
    seen["A after rotation"] = a.cached_tokens(prompt)
    seen["A once more"] = max(a.cached_tokens(prompt) for _ in range(REPEATS))
    print("cached_tokens:", seen)
    assert {name for name, tokens in seen.items() if tokens} == {"A again", "A once more"}


def first_run_finished(operator):
    runs = operator.list("checks/", server="real")
    return runs and runs[-1]["status"] != "running"


def report(operator):
    for run in reversed(operator.list("checks/")):
        print({name: run.get(name) for name in ("trigger", "server", "status", "requests", "prompt_tokens")})
    for route in operator.list("routes/"):
        if route["server"] == "real":
            print({name: route.get(name) for name in ("route", "open", "outcome", "closed_shapes", "summary")})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--key", default="")
    parser.add_argument("--hidden-engines", type=int)
    parser.add_argument("--checkout", type=Path, default=ROOT)
    parser.add_argument("--until", choices=["live", "rotated", "checked", "done"], default="done")
    options = parser.parse_args()
    engines = {"hidden_engines": options.hidden_engines} if options.hidden_engines else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        stack = Stack(Path(folder), "--no-examples", cwd=options.checkout)
        try:
            operator = stack.start().api("operator")
            began = time.monotonic()
            server = operator.post("servers/", name="real", urls=[options.url], api_key=options.key, **engines)
            model = server["models"][0]["name"]
            for slug in ("first", "second"):
                request_tenant(stack, slug, model)
            if options.until != "checked":
                first = wait_until_live(stack, "first", model)
                print(f"The first tenant was live after {time.monotonic() - began:.0f} s.")
            if options.until in ("rotated", "done"):
                main_job(stack, first, wait_until_live(stack, "second", model))
            if options.until in ("checked", "done"):
                wait_for(lambda: first_run_finished(operator), "the first run", timeout=TIMEOUT, interval=2)
                print(f"The first run had finished after {time.monotonic() - began:.0f} s.")
            report(operator)
        finally:
            stack.discard()


if __name__ == "__main__":
    main()
