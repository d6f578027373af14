"""The checks on the running stack, with its real queues, two gateways and Prometheus. The vLLM is simulated."""

import os
import subprocess

import pytest
from playwright.sync_api import expect

from tests.e2e.stack import ROOT, SALTERN
from tests.polling import TIMEOUT, wait_for


def finished(api, run, timeout=TIMEOUT):
    wait_for(lambda: api.get(f"checks/{run['id']}/")["status"] != "running", "the run", timeout=timeout)
    return api.get(f"checks/{run['id']}/")


def test_a_run_started_from_the_page_passes_every_check_and_is_not_billed(stack, signed_in):
    tenant, auditor = stack.onboard(), stack.api("auditor")
    page = signed_in("security")
    page.goto("/isolation/")
    page.locator("#simulator").get_by_role("link", name="Check this server").click()
    page.get_by_role("button", name="Run the checks").click()
    expect(page.get_by_text("This ran against the simulator")).to_be_visible()

    run = finished(auditor, {"id": page.url.split("/")[-2]})
    assert [result for result in run["results"] if result["outcome"] in ("failed", "inconclusive")] == []
    assert run["status"] == "passed"
    passed = {result["check"] for result in run["results"] if result["outcome"] == "passed"}
    assert passed >= {"cache_separation", "denied_routes", "scraping", "rotation", "replica_salts", "tenant_separation"}
    own = stack.api("owner").list(f"tenants/{tenant.slug}/checks/")
    assert [result["outcome"] for result in own if result["check"] == "tenant_separation"][:2] == ["passed", "passed"]
    assert auditor.get(f"tenants/{tenant.slug}/usage/")["requests"] == 0


def test_saltern_check_uploads_what_it_finds(stack):
    secrets = {"SALTERN_CHECK_KEY": stack.onboard().key, "SALTERN_API_TOKEN": stack.ready["tokens"]["operator"]}
    flags = ["--gateway", stack.gateways[0], "--portal", stack.portal, "--upload"]
    done = subprocess.run(
        [*SALTERN, "check", *flags], cwd=ROOT, env=os.environ | secrets, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    run = stack.api("auditor").get(f"checks/{done.stderr.split('/')[-2]}/")
    assert (run["status"], run["trigger"], run["requested_by"]) == ("passed", "outside", "operator@saltern.test")


@pytest.mark.skipif(not os.environ.get("SALTERN_TEST_VLLM_URL"), reason="needs a real vLLM in SALTERN_TEST_VLLM_URL")
def test_the_whole_suite_passes_on_a_real_vllm(new_stack):
    upstream = [
        "--upstream",
        os.environ["SALTERN_TEST_VLLM_URL"],
        "--upstream-key",
        os.environ.get("SALTERN_TEST_VLLM_KEY", ""),
    ]
    security = new_stack(*upstream, "--no-examples").start().api("security")
    wait_for(lambda: security.list("checks/"), "the first run")
    run = finished(security, security.list("checks/")[-1], timeout=1800)
    assert (run["status"], run["simulated"]) == ("passed", False)
