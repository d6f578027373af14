from playwright.sync_api import expect

from portal.signin.recovery import appoint_security_owner
from tests.cast import SETUP


def test_single_sign_on_from_first_administrator_to_leaver(provider, live_server, new_page, settings):
    settings.PORTAL_URL = live_server.url
    appoint_security_owner("security@saltern.test", actor=SETUP)
    provider.knows("sec", "security@saltern.test")
    provider.knows("op", "operator@saltern.test", groups=["platform"])
    provider.knows("stranger", "stranger@saltern.test")

    def sign_in(page, subject, by="Sign in with your organisation"):
        page.get_by_role("link", name=by).click()
        page.get_by_placeholder("sub").fill(subject)
        page.get_by_role("button", name="Authorize").click()

    operator, security = new_page(), new_page()
    for page in (operator, security):
        page.route("**/pico.min.css", lambda route: route.abort())  # The mock's stylesheet is on a CDN.

    operator.goto(f"{live_server.url}/people/?state=active")
    sign_in(operator, "stranger")
    expect(operator.get_by_role("alert")).to_contain_text("stranger@saltern.test has not been given access")
    sign_in(operator, "op", by="Use another account")
    expect(operator).to_have_url(f"{live_server.url}/people/?state=active")
    expect(operator.get_by_role("row", name="operator@saltern.test")).to_contain_text("Operator by group")
    assert provider.authorization["prompt"] == "login"

    operator.get_by_role("link", name="API tokens").click()
    operator.get_by_role("link", name="Issue a token").click()
    operator.get_by_label("Name").fill("script")
    operator.get_by_role("button", name="Issue token").click()
    bearer = {"Authorization": f"Bearer {operator.locator('#secret').inner_text()}"}
    assert provider.http.get(f"{live_server.url}/api/v1/me/", headers=bearer).json()["roles"] == ["operator"]

    security.goto(f"{live_server.url}/people/")
    sign_in(security, "sec")
    security.get_by_role("link", name="operator@saltern.test").click()
    security.get_by_role("link", name="Deactivate").click()
    security.get_by_label("Reason").fill("Has left")
    security.get_by_role("button", name="Deactivate").click()
    expect(security.get_by_role("row", name="script")).to_contain_text("Revoked")

    assert provider.http.get(f"{live_server.url}/api/v1/me/", headers=bearer).status_code == 401
    operator.get_by_role("link", name="I have stored it").click()
    sign_in(operator, "op")
    expect(operator.get_by_role("alert")).to_contain_text("is deactivated")

    security.get_by_role("button", name="Sign out").click()
    expect(security.get_by_role("status")).to_contain_text("You are signed out")
