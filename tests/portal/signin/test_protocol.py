import threading
import time
from urllib.parse import unquote_plus, urlencode

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from django.contrib.sessions.models import Session
from django.core.cache import cache
from django.test import Client
from django.utils import timezone

from portal.signin import provider as discovery
from portal.signin import views
from portal.signin.refusals import ProviderFault
from portal.stack.state import free_port
from tests.polling import wait_for
from tests.portal.signin.provider import ABSENT, CLIENT_ID, CLIENT_SECRET, person_in

pytestmark = pytest.mark.usefixtures("cast")


def assert_refused(page, words, status=403):
    assert (page.status_code, person_in(page)) == (status, None)
    assert words in page.text


def test_the_code_flow_uses_pkce_and_the_configured_address(provider, cast, settings):
    settings.PORTAL_URL = "https://saltern.test"
    assert person_in(provider.sign_in()) == cast.owner
    assert provider.authorization["code_challenge_method"] == "S256"
    assert provider.authorization["redirect_uri"] == "https://saltern.test/sign-in/callback/"
    assert provider.token_request["redirect_uri"] == provider.authorization["redirect_uri"]


def test_the_client_secret_goes_the_way_that_the_provider_asks_for(provider):
    provider.sign_in()
    assert unquote_plus(provider.token_request["basic"].password) == CLIENT_SECRET
    provider.configuration = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    cache.clear()
    provider.sign_in()
    assert (provider.token_request["client_secret"], provider.token_request["basic"]) == (CLIENT_SECRET, None)


@pytest.mark.parametrize("listed", [["client_secret_basic", "client_secret_post"], ABSENT], ids=["both", "default"])
@pytest.mark.parametrize(("error", "status"), [("invalid_client", 401), ("invalid_request", 400)])
def test_a_refused_method_gives_way_to_the_other_which_is_then_tried_first(provider, cast, listed, error, status):
    provider.configuration = {"token_endpoint_auth_methods_supported": listed}
    provider.method_refusals = {"basic" if listed is ABSENT else "post": ({"error": error}, status)}
    for calls in 2, 3:
        assert person_in(provider.sign_in()) == cast.owner
        assert provider.calls.count("/oauth2/token") == calls
    assert bool(provider.token_request["basic"]) != ("client_id" in provider.token_request)


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"aud": "another-app"}, "another application"),
        ({"aud": ABSENT}, "lacks the claim “aud”"),
        ({"aud": [CLIENT_ID, "another-app"]}, "another application"),
        ({"azp": "another-app"}, "another application"),
        ({"iss": "https://elsewhere.test"}, "another issuer"),
        ({"exp": ABSENT}, "lacks the claim “exp”"),
        ({"exp": [1]}, "malformed"),
        ({"sub": ABSENT}, "lacks the claim “sub”"),
        ({"sub": ""}, "unusable"),
        ({"nonce": "of another sign-in"}, "another sign-in"),
        ({"nonce": ABSENT}, "another sign-in"),
    ],
    ids=str,
)
def test_a_signed_token_with_a_wrong_claim_is_refused(provider, claims, words):
    provider.id_token = claims | {"groups": []}
    assert_refused(provider.sign_in(), words)


def test_several_audiences_are_accepted_when_the_token_was_issued_to_saltern(provider, cast):
    provider.id_token = {"aud": [CLIENT_ID, "another-app"], "azp": CLIENT_ID}
    assert person_in(provider.sign_in()) == cast.owner


@pytest.mark.parametrize(("claim", "direction"), [("exp", -1), ("iat", 1), ("nbf", 1)])
def test_a_little_clock_skew_is_tolerated_and_more_is_explained(provider, cast, claim, direction):
    provider.id_token = {claim: int(time.time()) + direction * 20}
    assert person_in(provider.sign_in()) == cast.owner
    provider.id_token = {claim: int(time.time()) + direction * 300}
    assert_refused(provider.sign_in(), "clock")


@pytest.mark.parametrize(
    ("key", "algorithm", "words"),
    [
        (CLIENT_SECRET, "HS256", "public-key algorithm"),
        (None, "none", "public-key algorithm"),
        (ec.generate_private_key(ec.SECP256R1()), "ES256", "published keys"),
    ],
    ids=["client secret", "unsigned", "unpublished key"],
)
def test_only_a_published_key_can_sign(provider, key, algorithm, words):
    provider.sign = lambda claims: jwt.encode(claims, key, algorithm, {"kid": "second"})
    assert_refused(provider.sign_in(), words)


def test_a_token_that_names_no_key_is_tried_against_the_published_ones(provider, cast):
    provider.sign = lambda claims: jwt.encode(claims, provider.key, "ES256")
    assert person_in(provider.sign_in()) == cast.owner


def test_userinfo_fills_in_what_the_token_lacks_but_only_for_the_same_subject(provider):
    provider.id_token = {"email": ABSENT, "groups": ABSENT}
    assert person_in(provider.sign_in(groups=["platform"])).is_operator
    provider.userinfo = {"sub": "2"}
    assert_refused(provider.sign_in(groups=["platform"]), "describe someone else")


def test_signed_userinfo_is_verified(provider):
    provider.id_token = {"groups": ABSENT}
    claims = {"iss": provider.url, "aud": CLIENT_ID, "sub": "1", "groups": ["platform"]}
    provider.replies["/userinfo"] = provider.signed(claims), {"Content-Type": "application/jwt"}
    assert person_in(provider.sign_in()).is_operator
    provider.replies["/userinfo"] = provider.signed(claims | {"aud": "other"}), {"Content-Type": "application/jwt"}
    assert_refused(provider.sign_in(), "another application")


def test_the_providers_access_token_is_no_api_token(provider, client):
    provider.replies["/userinfo"] = {"sub": "1", "email": "security@saltern.test", "email_verified": True}
    assert client.get("/api/v1/me/", headers={"Authorization": "Bearer from-the-provider"}).status_code == 401


def test_a_callback_works_once_and_only_in_the_browser_that_began_it(provider, client, cast):
    provider.knows("1", cast.owner.email)
    back = provider.authorize(client, "1")
    assert_refused(Client().get(back), "another browser")
    anonymous_session = client.session.session_key
    assert person_in(client.get(back, follow=True)) == cast.owner
    assert client.session.session_key != anonymous_session
    assert "already finished" in client.get(back).text


def test_a_sign_in_that_took_too_long_is_refused(provider, client, monkeypatch):
    back = provider.authorize(client, "1")
    monkeypatch.setattr(views, "ATTEMPT_SECONDS", -1)
    assert_refused(client.get(back), "took too long")


def test_a_made_up_error_neither_signs_anyone_out_nor_is_shown(provider, cast):
    browser = cast.browser(cast.owner)
    assert "call this number" not in browser.get("/sign-in/callback/?error=call+this+number&state=x").text
    assert browser.get("/").status_code == 200


def test_the_providers_refusal_is_passed_on_as_text(provider, client):
    provider.authorize(client, "1")
    query = {"state": provider.authorization["state"], "error": "access_denied", "error_description": "<b>No seat"}
    page = client.get("/sign-in/callback/", query)
    assert_refused(page, "access_denied: &lt;b&gt;No seat")
    assert "Use another account" in page.text


@pytest.mark.parametrize(
    ("path", "reply", "words"),
    [
        ("/oauth2/token", ({"error": "invalid_client"}, 401), "SALTERN_OIDC_CLIENT_SECRET"),
        ("/oauth2/token", ("private details", 500), "answered with 500"),
        ("/oauth2/token", {"access_token": "private details"}, "unreadable"),
        ("/jwks", "<html>", "unreadable"),
        ("/userinfo", ("", 502), "answered with 502"),
        ("/userinfo", ["a list"], "unreadable"),
    ],
)
def test_a_faulty_provider_is_explained(provider, caplog, path, reply, words):
    provider.replies[path] = reply
    page = provider.sign_in()
    assert_refused(page, words, 503)
    assert "saltern recover" in page.text
    assert "private details" not in page.text + caplog.text


@pytest.mark.parametrize(
    ("configuration", "words"),
    [
        ({"issuer": "https://elsewhere.test"}, "calls itself https://elsewhere.test"),
        ({"token_endpoint": "http://plain.test/token"}, "does not start with https://"),
        ({"jwks_uri": ABSENT}, "unreadable"),
    ],
)
def test_a_configuration_that_does_not_fit_is_refused(provider, client, configuration, words):
    provider.configuration = configuration
    assert_refused(client.get("/sign-in/start/"), words, 503)


def test_discovery_is_cached_and_forgives_a_trailing_slash(provider, cast, settings):
    settings.OIDC_ISSUER += "/"
    assert person_in(provider.sign_in()) == person_in(provider.sign_in()) == cast.owner
    assert provider.calls.count("/.well-known/openid-configuration") == 1


def test_an_authorization_endpoint_keeps_its_own_query(provider, cast):
    provider.configuration = {"authorization_endpoint": f"{provider.url}/oauth2/authorize?policy=staff"}
    assert person_in(provider.sign_in()) == cast.owner
    assert provider.authorization["policy"] == "staff"


def test_only_new_sign_ins_need_the_provider(provider, client, settings):
    browser = provider.sign_in().client
    settings.OIDC_ISSUER = f"http://127.0.0.1:{free_port()}"
    assert browser.get("/").status_code == client.get("/sign-in/").status_code == 200
    assert_refused(client.get("/sign-in/start/"), "did not answer", 503)


def test_a_provider_that_hangs_is_given_up_on(provider, client, settings, monkeypatch):
    settings.OIDC_TIMEOUT = 0.2
    monkeypatch.setattr(discovery, "CACHE_FAILURE_SECONDS", 600)
    provider.answering.clear()
    for _ in range(2):
        assert_refused(client.get("/sign-in/start/"), "did not answer", 503)
    assert wait_for(lambda: len(provider.calls)) == 1


def test_no_reply_of_the_provider_is_read_beyond_the_limit(provider, cast):
    provider.id_token = {"email": ABSENT}
    for path in "/.well-known/openid-configuration", "/oauth2/token", "/jwks", "/userinfo":
        provider.replies = {path: " " * (discovery.MAX_BYTES + 1)}
        provider.knows("1", cast.owner.email)
        browser = Client()
        page = browser.get("/sign-in/start/" if "well-known" in path else provider.authorize(browser, "1"), follow=True)
        assert_refused(page, "sent over 1 MB", 503)
        cache.clear()


def test_a_redirect_is_followed_but_not_for_ever_nor_to_another_host_with_a_secret(provider):
    elsewhere = provider.url.replace("127.0.0.1", "localhost")
    provider.replies = {"/old": ("", 307, {"Location": f"{elsewhere}/jwks"}), "/loop": ("", 302, {"Location": "/loop"})}
    assert discovery.get_json(f"{provider.url}/old")["keys"]
    with pytest.raises(ProviderFault, match="answered with 307"), discovery.asking_for("an ID token"):
        discovery.call("POST", f"{provider.url}/old", data={"code": "secret"})
    assert provider.calls.count("/jwks") == 1
    with pytest.raises(ProviderFault, match="answered with 302"), discovery.asking_for("its keys"):
        discovery.get_json(f"{provider.url}/loop")


def test_the_provider_is_reached_through_the_environments_proxy(provider, monkeypatch):
    monkeypatch.setenv("http_proxy", provider.url)
    monkeypatch.setenv("no_proxy", "other.test")
    assert discovery.get_json(f"http://127.0.0.1:{free_port()}/jwks")["keys"]


@pytest.mark.slow
def test_a_provider_that_hangs_holds_only_a_few_threads(provider, settings):
    settings.OIDC_TIMEOUT = 300
    provider.answering.clear()
    waiting = [threading.Thread(target=discovery.discover) for _ in range(4)]
    for thread in waiting:
        thread.start()
    wait_for(lambda: len(provider.calls) == 4)
    with pytest.raises(ProviderFault, match="too many sign-ins"):
        discovery.discover()
    provider.answering.set()
    for thread in waiting:
        thread.join()


@pytest.mark.parametrize(
    "wanted",
    ["https://elsewhere.test/", "//elsewhere.test", "/\\elsewhere.test", "/\t/elsewhere.test", "/sign-out/", "tokens"],
)
def test_next_never_leaves_the_portal(provider, client, cast, wanted):
    provider.knows("1", cast.owner.email)
    query = urlencode({"next": wanted})
    assert client.get(provider.authorize(client, "1", f"/sign-in/start/?{query}"))["Location"] == "/"
    assert client.get(f"/sign-in/?{query}")["Location"] == "/"


def test_each_tab_returns_to_its_own_page_even_after_a_failure(provider, client, cast):
    provider.knows("1", cast.owner.email)
    first = provider.authorize(client, "1", "/sign-in/start/?next=/tokens/")
    second = provider.authorize(client, "1", "/sign-in/start/?next=/tenants/%3Fq%3Da")
    # The provider remembers only the later PKCE challenge, so it turns the first code down.
    assert "/sign-in/start/?next=%2Ftokens%2F" in client.get(first).text
    assert client.get(second)["Location"] == "/tenants/?q=a"


def test_using_a_session_does_not_prolong_it(provider):
    browser = provider.sign_in().client
    ends = Session.objects.get().expire_date
    assert (ends - timezone.now()).total_seconds() == pytest.approx(12 * 3600, abs=120)
    browser.get("/sign-in/start/")
    assert Session.objects.get().expire_date == ends
