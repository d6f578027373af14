"""Takes 40 tenants from a file to live on a real stack, with one apply and one bulk signature by each signer.

    python -m pytest -s tests/benchmarks/register_file.py

The servers are simulated.
"""

import os
import subprocess
import time

from tests.e2e.conftest import own_stack  # noqa: F401
from tests.e2e.stack import ROOT, SALTERN
from tests.polling import wait_for

SLUGS = [f"team-{number:02}" for number in range(40)]
USUAL = "x-usual: &usual {owner: owner@saltern.test, sensitivity: internal, models: [sim-chat], rpm: 600}\n"


def test_forty_tenants_go_from_a_file_to_live(own_stack):  # noqa: F811
    with own_stack("--no-examples") as stack:
        stack.start()
        env = os.environ | {"SALTERN_PORTAL_URL": stack.portal, "SALTERN_API_TOKEN": stack.ready["tokens"]["operator"]}

        def saltern(*arguments, file=""):
            done = subprocess.run([*SALTERN, *arguments], input=file, env=env, cwd=ROOT, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        entries = "".join(f"  - {{<<: *usual, slug: {slug}, name: {slug.title()}}}\n" for slug in SLUGS)
        began = time.monotonic()
        print(*saltern("apply", "-", file=f"{USUAL}tenants:\n{entries}").splitlines()[-12:], sep="\n")
        requests = [{"tenant": slug, "revision": 1} for slug in SLUGS]
        for role in "owner", "security":
            stack.api(role).post("approvals/sign/", reason="As in the pull request", requests=requests)
        signed = time.monotonic()

        def live():
            return {tenant["slug"] for tenant in stack.api("operator").list("tenants/", status="live")}

        wait_for(lambda: live() >= set(SLUGS), "all to go live", timeout=300, interval=2)
        print(f"Applied and signed in {signed - began:.0f} s, and live {time.monotonic() - signed:.0f} s later.")
        assert saltern("plan", "-", file=saltern("export")).strip() == "Nothing to change."
