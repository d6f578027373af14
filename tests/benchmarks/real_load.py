"""A load test of a real deployment, through a whole stack. Prints the result and saves a picture of its page.

    python -m tests.benchmarks.real_load URL --key KEY [--factor 2] [--then-apply] [--screenshot load-test.png]

The default load suits a small model on a CPU. `--then-apply` tests again with the recommended capacity and limit.
"""

import argparse
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests import chromium
from tests.e2e.stack import Stack
from tests.polling import wait_for

TIMEOUT = 1800
WORKLOADS = [
    {"name": "batch", "rpm": 60, "prompt_tokens": 400, "output_tokens": 32},
    {"name": "assistant", "rpm": 20, "prompt_tokens": 60, "output_tokens": 16, "objective_ms": 2000},
]


def load_test(api, options, workloads):
    asked = {"server": "real", "seconds": options.seconds, "factor": options.factor, "workloads": workloads}
    path = f"load-tests/{api.post('load-tests/', reason='Before two teams move in', **asked)['id']}/"
    wait_for(lambda: api.get(path)["status"] != "running", "the load test", timeout=TIMEOUT, interval=2)
    test = api.get(path)
    print(f"{test['status']} on vLLM {test['vllm_version']}, capacity {test['capacity']}. {test['note']}")
    for workload in test["workloads"]:
        print(f"  {workload['name']}: {workload['verdict']}. {workload['summary']}")
        for phase in ("alone", "together"):
            print(f"    {phase}:", {name: v for name, v in (workload[phase] or {}).items() if "series" not in name})
    for advice in test["recommendations"]:
        print(f"  {advice['title']}. {advice['detail']}")
    return test


def apply(api, recommendations):
    """Gives the workloads with their limits."""
    values = {(advice["kind"], advice["workload"]): advice["value"] for advice in recommendations}
    api.patch("servers/real/", capacity=values.get(("capacity", "")), reason="As the load test recommends")
    return [workload | {"concurrency": values.get(("limit", workload["name"]))} for workload in WORKLOADS]


def photograph(stack, tests, path):
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium.find(playwright)) as browser,
    ):
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        stack.sign_in(page, "operator")
        for test, suffix in zip(tests, ("", "-applied"), strict=False):
            page.goto(f"{stack.portal}/load-tests/{test['id']}/")
            page.screenshot(path=path.with_stem(path.stem + suffix), full_page=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--key", default="")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--factor", default="1")
    parser.add_argument("--then-apply", action="store_true")
    parser.add_argument("--screenshot", type=Path, default=Path("load-test.png"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        stack = Stack(Path(folder), "--no-examples")
        try:
            api = stack.start().api("operator")
            api.post(
                "servers/", name="real", urls=[options.url], api_key=options.key, routes=["chat"], hidden_engines=1
            )
            # The server's first checks would add to the load.
            wait_for(
                lambda: (runs := api.list("checks/")) and all(run["status"] != "running" for run in runs),
                "the first checks",
                timeout=TIMEOUT,
                interval=2,
            )
            tests = [load_test(api, options, WORKLOADS)]
            if options.then_apply:
                tests.append(load_test(api, options, apply(api, tests[0]["recommendations"])))
            photograph(stack, tests, options.screenshot)
        finally:
            stack.discard()


if __name__ == "__main__":
    main()
