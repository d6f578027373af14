"""Sign-in at a certified provider, over HTTPS. The imported tests are those that need no forged reply."""

from urllib.parse import parse_qsl, urlsplit

import pytest

from gateway.direct import direct_session
from portal.signin.oidc import callback_url
from tests.portal.signin import certified
from tests.portal.signin.provider import CLIENT_ID, CLIENT_SECRET, Provider, person_in
from tests.portal.signin.test_admission import (  # noqa: F401
    test_a_claim_declared_trusted_replaces_the_address,
    test_a_linked_person_is_known_by_subject_whatever_their_address,
    test_a_second_account_with_a_linked_address_gets_in_only_after_unlinking,
    test_a_stranger_is_told_whom_to_ask_and_is_not_entered,
    test_an_owner_named_by_address_is_linked_at_the_first_sign_in,
    test_an_unverified_address_links_nobody,
    test_automation_and_deactivated_people_cannot_sign_in,
    test_groups_give_and_take_roles_and_tenants_and_each_change_is_recorded,
)
from tests.portal.signin.test_protocol import (  # noqa: F401
    assert_refused,
    test_a_callback_works_once_and_only_in_the_browser_that_began_it,
    test_next_never_leaves_the_portal,
    test_using_a_session_does_not_prolong_it,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cast")]


class CertifiedProvider:
    knows, sign_in = Provider.knows, Provider.sign_in

    def __init__(self, url, ca_file):
        self.url, self.ca_file, self.http = url, ca_file, direct_session(ca_file)

    def reset(self):
        self.allow_only("")

    def allow_only(self, method):
        self.http.put(f"{self.url}/only-method/{method}").raise_for_status()

    def authorize(self, browser, subject, start="/sign-in/start/"):
        back = certified.log_in(browser.get(start)["Location"], subject, self.ca_file)
        return urlsplit(back)._replace(scheme="", netloc="").geturl()


@pytest.fixture(scope="module")
def running_provider(tmp_path_factory):
    client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "redirect_uris": [callback_url()]}
    with certified.running(tmp_path_factory.mktemp("provider"), **client) as found:
        provider = CertifiedProvider(*found)
        with provider.http:
            yield provider


@pytest.fixture(autouse=True)
def trusted(provider, settings):
    settings.OIDC_VERIFY_SSL = provider.ca_file


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_client_that_may_use_only_one_of_the_listed_methods_signs_in(provider, cast, method):
    provider.allow_only(method)
    assert person_in(provider.sign_in()) == cast.owner


def test_a_wrong_secret_is_named(provider, settings):
    settings.OIDC_RP_CLIENT_SECRET = "wrong"
    assert_refused(provider.sign_in(), "SALTERN_OIDC_CLIENT_SECRET", 503)


def test_a_code_that_was_issued_to_another_attempt_is_refused(provider, client):
    provider.knows("1", "owner@saltern.test")
    first, second = (dict(parse_qsl(urlsplit(provider.authorize(client, "1")).query)) for _ in "12")
    assert_refused(client.get("/sign-in/callback/", {"code": first["code"], "state": second["state"]}), "already used")


def test_a_certificate_from_an_unknown_authority_is_refused(client, settings):
    settings.OIDC_VERIFY_SSL = True
    assert_refused(client.get("/sign-in/start/"), "SALTERN_OIDC_CA", 503)
