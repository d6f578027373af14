"""Thirty imported tenants go live and are suspended, in Chromium: pytest -s tests/benchmarks/test_clicks.py"""

import uuid

from playwright.sync_api import expect

from tests.e2e.conftest import own_stack, signed_in, stack  # noqa: F401
from tests.e2e.test_self_service import Visitor
from tests.polling import wait_for


def import_to_live(stack, signed_in, count):  # noqa: F811
    """Gives the clicks of the owner and of the security owner, and the prefix of the slugs."""
    prefix, operator = f"unit-{uuid.uuid4().hex[:6]}", stack.api("operator")
    rows = [
        f"{prefix}-{n},Unit {n},owner@saltern.test,internal,sim-chat,{9000 if n == 2 else 60},CC-{n}"
        for n in range(count)
    ]
    file = "\n".join(["slug,name,owner,sensitivity,models,rpm,funder", *rows]).encode()
    assert operator.request("POST", "tenants/import/", data=file).ok
    clicks = []
    for role in ("owner", "security"):
        signer = Visitor(signed_in(role))
        signer.click("link", "Approvals")
        signer.look("inbox")
        signer.click("link", f"Review these {count}")
        expect(signer.page.locator(".ticks > li").first).to_contain_text("Requests a minute: 9,000")
        signer.type("Reason", "As in the plan for this quarter")
        signer.look("review")
        signer.click("button", "Sign the ticked requests")
        expect(signer.page.get_by_role("status")).to_contain_text(f"You signed {count} requests")
        clicks.append(signer.clicks)
    wait_for(
        lambda: len(operator.list("tenants/", q=prefix, status="live")) == count,
        "all to go live",
        timeout=300,
        interval=1,
    )
    return clicks, prefix


def test_thirty_imported_tenants_take_each_signer_under_ten_clicks(stack, signed_in):  # noqa: F811
    clicks, prefix = import_to_live(stack, signed_in, 30)
    print(f"\nClicks of the owner and of the security owner: {clicks}")
    assert max(clicks) < 10
    operator = Visitor(signed_in("operator"))
    operator.page.goto(f"/tenants/?q={prefix}")
    expect(operator.page.get_by_role("button", name="Suspend")).to_be_hidden()
    operator.click("checkbox", "Select all on this page")
    operator.click("checkbox", f"Select {prefix}-0")
    expect(operator.page.get_by_text("29 selected")).to_be_visible()
    operator.look("selected")
    operator.click("button", "Suspend")
    operator.type("Reason", "The quarter is over")
    operator.look("suspend")
    operator.click("button", "Suspend the ticked tenants")
    expect(operator.page.locator("tbody .badge")).to_have_text(["Live", *["Suspended"] * 29])
