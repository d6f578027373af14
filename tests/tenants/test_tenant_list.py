import pytest

from tenants.models import Tenant


@pytest.fixture
def slugs(cast):
    cast.tenant("alpha", name="Zeta 100%", funder="Legal")
    cast.request("bravo", name="Yankee", sensitivity="public")
    cast.request("charlie", name="X-ray", owner=cast.outsider.email)

    def listed(person, **query):
        api = [tenant["slug"] for tenant in cast.api(person).get("/api/v1/tenants/", query).json()["results"]]
        assert api == [tenant.slug for tenant in cast.browser(person).get("/tenants/", query).context["page"].rows]
        return api

    return listed


@pytest.mark.slow
def test_search_filters_and_sorting_agree_between_page_and_api(cast, slugs):
    assert slugs(cast.auditor) == ["alpha", "bravo", "charlie"]
    assert slugs(cast.auditor, sort="name") == ["charlie", "bravo", "alpha"]
    assert slugs(cast.auditor, q="legal") == slugs(cast.auditor, q="%") == ["alpha"]
    assert slugs(cast.auditor, q="Outsider@") == slugs(cast.auditor, q="CHARL") == ["charlie"]
    assert slugs(cast.auditor, status="pending", sensitivity="public") == ["bravo"]
    assert slugs(cast.owner, status="pending") == ["bravo"]


def test_following_next_gives_every_tenant_once(cast, slugs):
    api, url, seen = cast.api(cast.auditor), "/api/v1/tenants/?page_size=1&sort=status", []
    while url:
        page = api.get(url).json()
        seen, url = seen + [tenant["slug"] for tenant in page["results"]], page["next"]
    assert seen == ["alpha", "bravo", "charlie"]


@pytest.mark.parametrize("query", [{"status": "nonesuch"}, {"q": "a\x00"}, {"sort": "owner__password"}], ids=repr)
def test_a_bad_filter_is_named(cast, query):
    assert list(cast.api(cast.auditor).get("/api/v1/tenants/", query).json()) == list(query)
    assert list(cast.browser(cast.auditor).get("/tenants/", query).context["filters"].errors) == list(query)


@pytest.mark.parametrize("route", ["changes", "rotations", "tenants"])
def test_a_made_up_cursor_is_refused(cast, route):
    assert cast.api(cast.auditor).get(f"/api/v1/{route}/", {"cursor": "cD14JTAw"}).status_code in {400, 404}


def test_an_owner_of_very_many_tenants_still_sees_their_own_alone(cast, slugs):
    Tenant.objects.bulk_create(
        Tenant(slug=f"x-{n}", name="X", owner=cast.owner, sensitivity="public") for n in range(120)
    )
    assert (slugs(cast.owner, q="x-119"), slugs(cast.owner, q="charlie")) == (["x-119"], [])
    assert {change["tenant"] for change in cast.api(cast.owner).get("/api/v1/changes/").json()["results"]} == {
        "alpha",
        "bravo",
    }


def test_sensitivity_sorts_from_least_to_most_on_every_page(cast, slugs):
    cast.request("delta", sensitivity="confidential")
    assert slugs(cast.auditor, sort="sensitivity") == ["bravo", "alpha", "charlie", "delta"]
    api = cast.api(cast.auditor)
    second = api.get(api.get("/api/v1/tenants/?page_size=2&sort=sensitivity").json()["next"]).json()
    assert [tenant["slug"] for tenant in second["results"]] == ["charlie", "delta"]


@pytest.mark.slow
def test_filters_by_model_server_and_owner(cast, slugs):
    cast.add_server("spare")
    cast.request("delta", models=["chat@spare", "large@pool"])
    assert slugs(cast.auditor, model="large") == slugs(cast.auditor, server="spare") == ["delta"]
    assert slugs(cast.auditor, server="pool") == ["alpha", "bravo", "charlie", "delta"]
    assert slugs(cast.auditor, model="chat", server="pool") == ["alpha", "bravo", "charlie"]
    assert (slugs(cast.auditor, owner="Outsider@saltern.test"), slugs(cast.owner, owner=cast.outsider.email)) == (
        ["charlie"],
        [],
    )


def test_the_start_of_an_address_finds_its_owners_tenants(cast):
    cast.tenant("mine"), cast.tenant("theirs", owner=cast.outsider.email)
    found = cast.api(cast.operator).get("/api/v1/tenants/", {"owner": "Own"}).json()["results"]
    assert [tenant["slug"] for tenant in found] == ["mine"]
