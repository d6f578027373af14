import re

import pytest

from audit.models import ChangeRecord
from gateway.request_ids import new_id, with_key
from portal.search import MAX_RANKED, MAX_RESULTS
from tenants.actions.keys import issue_key
from tenants.actions.people import set_time_zone
from tenants.models import Person


def found(api, text):
    reply = api.get("/api/v1/search/", {"q": text}).json()
    return {part["kind"]: [result["title"] for result in part["results"]] for part in reply["sections"]}


def test_each_kind_is_found_by_what_people_know_of_it(cast):
    Person.objects.filter(pk=cast.member.pk).update(name="Zoë Müller")
    tenant = cast.tenant("genomics", name="Genome Lab", funder="CC-4711", members=[cast.member.email])
    key, _ = issue_key(tenant, actor=cast.owner, name="nightly batch")
    api = cast.api(cast.auditor)
    request_id = cast.api(cast.operator).post("/api/v1/tenants/genomics/suspend/", {"reason": "x"})["X-Request-Id"]
    change = ChangeRecord.objects.get(action="tenant.suspended")

    for text in ("GENOMICS", " lab  genome ", "cc-4711", '"genomics"'):
        assert found(api, text) == {"tenants": ["Genome Lab"]}
    assert found(api, "Müller zoë") == {"people": [cast.member.email]}
    assert found(api, cast.member.email) == {"tenants": ["Genome Lab"], "people": [cast.member.email]}
    assert found(api, "large@pool") == {"models": ["large"]}
    assert found(api, "pool") == {"models": ["chat", "large"], "servers": ["pool"]}
    for text in ("nightly", str(key.pk), key.pk.hex.upper(), key.pk.hex[:8]):
        assert found(api, text) == {"keys": ["nightly batch"]}
    for text in (request_id, f"#{change.number}"):
        assert found(api, text) == {"changes": ["Tenant suspended: genomics"]}


@pytest.mark.slow
def test_an_owner_finds_nothing_of_another_tenant_even_by_its_ids(cast):
    cast.add_server("secret-box", "dedicated", ["secret-model"])
    theirs = cast.tenant("secret", owner=cast.outsider.email, isolation="dedicated", models=["secret-model"])
    cast.tenant("alpha")
    key, _ = issue_key(theirs, actor=cast.outsider, name="secret key")
    request_id = cast.api(cast.operator).post("/api/v1/tenants/secret/suspend/", {"reason": "x"})["X-Request-Id"]
    number = ChangeRecord.objects.filter(tenant="secret").first().number
    owner, outsider = cast.api(cast.owner), cast.api(cast.outsider)

    for text in ("secret", "outsider@", str(key.pk), request_id, f"#{number}"):
        assert found(outsider, text)
        assert found(owner, text) == {}


@pytest.mark.parametrize("ranked", [MAX_RANKED, MAX_RESULTS + 1])
@pytest.mark.slow
def test_the_closest_name_comes_first_and_the_rest_are_a_link_away(cast, monkeypatch, ranked):
    monkeypatch.setattr("portal.search.MAX_RANKED", ranked)
    weak = [f"a{number:02}-lab" for number in range(2 * MAX_RESULTS)]
    for slug in (*weak, "lab-two", "lab"):
        cast.request(slug)
    (section,) = cast.browser(cast.auditor).get("/search/", {"q": "lab"}).context["found"].sections
    slugs = [result.id for result in section.results]
    # With more matches than are ranked, PostgreSQL chooses which of the weak ones it gives.
    rest = weak[: MAX_RESULTS - 2] if ranked == MAX_RANKED else sorted(slugs[2:])
    assert slugs == ["lab", "lab-two", *rest]
    assert (len(section.results), section.more_url) == (MAX_RESULTS, "/tenants/?q=lab")


def test_a_single_match_opens_at_once_but_not_while_typing(cast):
    cast.request("genomics")
    owner = cast.browser(cast.owner)
    assert owner.get("/search/", {"q": "genom"})["Location"] == "/tenants/genomics/"
    typed = owner.get("/search/", {"q": "genom"}, headers={"HX-Request": "true"}).text
    assert 'href="/tenants/genomics/"' in typed
    assert "<html" not in typed


def test_a_keys_id_leads_to_that_key_alone(cast):
    tenant = cast.tenant()
    key, _ = [issue_key(tenant, actor=cast.owner, name=name)[0] for name in ("wanted", "other")]
    page = cast.browser(cast.security).get("/search/", {"q": key.pk.hex[:8]}, follow=True)
    assert page.context["page"].rows == [key]


def test_a_pasted_secret_is_neither_searched_for_nor_shown(cast):
    _, secret = issue_key(cast.tenant(), actor=cast.owner, name="batch")
    page = cast.browser(cast.owner).get("/search/", {"q": f"Bearer {secret}"})
    for reply in (page, cast.api(cast.owner).get("/api/v1/search/", {"q": secret})):
        assert reply.status_code == 400
        assert "looks like a secret" in reply.text
        assert secret not in reply.text


def test_a_gateways_request_id_leads_to_its_key_and_to_what_happened_around_it(cast):
    key, _ = issue_key(cast.tenant(), actor=cast.owner, name="batch")
    request_id = with_key(new_id(), str(key.pk))
    set_time_zone(actor=cast.owner, time_zone="Asia/Tokyo")
    owner = cast.browser(cast.owner)

    for text in (request_id, f"X-Request-Id: {request_id.upper()}", f"Give its operator the request id {request_id}."):
        answer = owner.get("/search/", {"q": text}).context["found"]
        assert re.search(r"reached a gateway at \S+ \S+ JST", answer.note)
    to_key, to_traffic, to_changes = (owner.get(result.url).context for result in answer.sections[0].results)
    assert (to_key["page"].rows, to_traffic["span"].name) == ([key], "15m")
    assert to_changes["page"].rows[0].action == "key.issued"


def test_anothers_request_id_is_answered_like_one_that_was_made_up(cast):
    key, _ = issue_key(cast.tenant(), actor=cast.owner, name="batch")
    api, keyless = cast.api(cast.outsider), new_id()

    def answer(text):
        return api.get("/api/v1/search/", {"q": text}).json()

    assert answer(with_key(keyless, str(key.pk))) == answer(with_key(keyless, "abcdef12"))
    assert "no working key" in answer(keyless)["note"]
    for text in (f"req_{'0' * 24}", f"req_{'f' * 32}"):
        assert ("gateways' log" in answer(text)["note"], answer(text)["sections"]) == (True, [])


def test_odd_text_matches_nothing_and_stays_text(cast):
    cast.request()
    browser, api = cast.browser(cast.auditor), cast.api(cast.auditor)
    for text in ("", "%", "_", "\\", "@ @ x'", "' '", "9" * 40, "#0", "a <b>bold</b> a"):
        assert found(api, text) == {}
        assert "<b>bold" not in browser.get("/search/", {"q": text}).text
    for text in ("a\0", "x" * 201):
        assert browser.get("/search/", {"q": text}).status_code == 400


def test_one_or_two_letters_find_a_key_only_by_the_start_of_a_word(cast):
    tenant, api = cast.tenant(), cast.api(cast.owner)
    for name in "QA run", "batch qa", "aqaba":
        issue_key(tenant, actor=cast.owner, name=name)
    assert sorted(found(api, "qa")["keys"]) == ["QA run", "batch qa"]
    assert found(api, "qab")["keys"] == ["aqaba"]
