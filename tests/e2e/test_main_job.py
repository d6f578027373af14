"""From a request to a rotation, on the running stack: once over REST, once by clicking."""

import os
import re
import uuid

import openai
import pytest
from playwright.sync_api import expect

from tests.e2e.api import LiveTenant
from tests.polling import wait_for


def long_prompt():
    """Fresh, and longer than two cache blocks of any server."""
    return " ".join(uuid.uuid4().hex for _ in range(12))


def rotate(stack, slug):
    security = stack.api("security")
    rotation = security.post(f"tenants/{slug}/rotations/", reason="Routine")
    wait_for(lambda: security.get(f"rotations/{rotation['id']}/")["status"] == "completed", "the rotation to complete")
    return security.get(f"rotations/{rotation['id']}/")


def prove_isolation(stack, model):
    """Gives the cached tokens of each request, as the official client reports them."""
    a, b = stack.onboard(models=[model]), stack.onboard(models=[model])
    prompt = long_prompt()

    def cached(tenant, **extra):
        with openai.OpenAI(base_url=f"{stack.gateways[0]}/v1", api_key=tenant.key, max_retries=0) as client:
            messages = [{"role": "user", "content": prompt}]
            reply = client.chat.completions.create(model=model, messages=messages, max_tokens=1, extra_body=extra)
        return reply.usage.prompt_tokens_details.cached_tokens

    seen = {"A": cached(a), "A again": cached(a), "B with A's salt": cached(b, cache_salt=stack.salt_of(a.slug))}
    rotate(stack, a.slug)
    seen |= {"A after rotation": cached(a), "A once more": cached(a)}
    print("cached_tokens:", seen)
    assert {name for name, tokens in seen.items() if tokens} == {"A again", "A once more"}, seen


def test_tenants_stay_out_of_each_others_cache_on_the_simulated_vllm(stack):
    prove_isolation(stack, "sim-chat")


@pytest.mark.skipif(not os.environ.get("SALTERN_TEST_VLLM_URL"), reason="Set SALTERN_TEST_VLLM_URL to use a real vLLM")
def test_tenants_stay_out_of_each_others_cache_on_a_real_vllm(new_stack):
    url, key = os.environ["SALTERN_TEST_VLLM_URL"], os.environ.get("SALTERN_TEST_VLLM_KEY", "")
    stack = new_stack("--upstream", url, "--upstream-key", key).start()
    (server,) = stack.api("operator").list("servers/")
    assert not server["simulated"]
    prove_isolation(stack, server["models"][0]["name"])


def test_a_tenant_goes_from_request_to_offboarding_over_rest(stack):
    tenant = stack.onboard()
    owner, auditor = stack.api("owner"), stack.api("auditor")
    assert [model["id"] for model in tenant.request("GET", "/v1/models").json()["data"]] == ["sim-chat"]
    assert tenant.chat(stream=True).text.endswith("data: [DONE]\n\n")
    assert tenant.request("GET", "/metrics").status_code == 404

    old_salt = stack.salt_of(tenant.slug)
    (first,) = auditor.list(f"tenants/{tenant.slug}/rotations/")
    rotation = rotate(stack, tenant.slug)
    assert rotation["rollout"]["confirmed_by"] == ["local-1", "local-2"]
    assert stack.salt_of(tenant.slug) != old_salt
    metadata = stack.vault.secrets.kv.v2.read_secret_metadata(f"salts/{first['id']}", mount_point="saltern")
    assert metadata["data"]["versions"]["1"]["destroyed"]

    owner.post(f"keys/{tenant.key_id}/revoke/", reason="No longer needed")
    wait_for(lambda: owner.get(f"keys/{tenant.key_id}/")["rollout"]["confirmed"], "both replicas to confirm")
    assert tenant.statuses() == [401, 401]

    stack.api("operator").post(f"tenants/{tenant.slug}/offboard/", reason="The project ended")
    wait_for(lambda: all(step["done"] for step in owner.get(f"tenants/{tenant.slug}/")["checklist"]), "the offboarding")

    story = iter(change["action"] for change in reversed(auditor.list("changes/", tenant=tenant.slug)))
    expected = [
        *("tenant.requested", "request.approved", "request.isolation_confirmed", "tenant.live", "key.issued"),
        *(f"rotation.{stage}" for stage in ("requested", "stored", "published", "live", "completed")),
        *("key.revoked", "tenant.offboarded", "salt.destroyed"),
    ]
    assert [action for action in expected if action in story] == expected
    assert auditor.get("changes/verify/")["ok"]


def test_a_tenant_goes_from_request_to_rotation_by_clicking(stack, signed_in, simulated_vllm):
    operator, owner, security = signed_in("operator"), signed_in("owner"), signed_in("security")
    complaints = []
    for page in (operator, owner, security):
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))

    operator.get_by_role("link", name="Servers", exact=True).click()
    operator.get_by_role("link", name="Register a server").click()
    operator.get_by_label("Name").fill("clicked")
    operator.get_by_label("URLs").fill(simulated_vllm.url)
    operator.get_by_label("API key").fill("upstream-key")
    operator.get_by_label("Engines behind one URL").fill("1")
    operator.get_by_label("Use").select_option("dedicated")
    operator.get_by_role("button", name="Register server").click()
    expect(operator.get_by_role("cell", name="sim-large")).to_be_visible()

    operator.get_by_role("link", name="Tenants", exact=True).click()
    operator.get_by_role("link", name="Request a tenant").click()
    operator.get_by_label("Name", exact=True).fill("Clicked through")
    operator.get_by_label("Slug").fill("clicked")
    operator.get_by_label("Owner").fill("owner@saltern.test")
    operator.get_by_label("Isolation model").select_option("dedicated")
    operator.get_by_label("sim-chat on clicked").check()
    operator.get_by_role("button", name="Request tenant").click()
    expect(operator.get_by_text("This tenant waits for approval")).to_be_visible()

    for page, button in ((owner, "Approve"), (security, "Confirm isolation")):
        page.get_by_role("link", name="Approvals").click()
        page.get_by_role("link", name="Clicked through").click()
        page.get_by_label("Reason").fill("As agreed")
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("status")).to_contain_text("Your answer for Clicked through is recorded")
        page.goto("/tenants/clicked/")
    expect(security.locator(".title .badge")).to_have_text("Live")

    owner.get_by_role("link", name="Keys", exact=True).click()
    owner.get_by_role("link", name="Issue a key").click()
    owner.get_by_label("Name").fill("notebook")
    owner.get_by_role("button", name="Issue key").click()
    tenant = LiveTenant("clicked", owner.locator("#secret").inner_text(), "", "sim-chat", stack.gateways)
    owner.get_by_role("link", name="I have stored it").click()
    expect(owner.get_by_role("row", name="notebook")).to_contain_text("2 of 2")
    assert tenant.key not in owner.content()
    prompt = long_prompt()
    assert [tenant.cached_tokens(prompt) > 0 for _ in range(2)] == [False, True]

    security.get_by_role("link", name="Rotate now").click()
    security.get_by_label("Reason").fill("Routine")
    security.get_by_role("button", name="Rotate now").click()
    expect(security).to_have_url(re.compile("/rotations/"))
    expect(security.locator(".title .badge")).to_have_text("Completed")
    assert [tenant.cached_tokens(prompt) > 0 for _ in range(2)] == [False, True]
    assert complaints == []

    stack.api("operator").post("tenants/clicked/offboard/", reason="Its server ends with this test")
    stack.api("operator").post("servers/clicked/retire/", reason="It ends with this test")
