import pytest

from tests.usage.batches import hour_of, report, usage
from usage.months import Month


@pytest.mark.slow
def test_a_models_page_and_api_show_who_uses_it_and_an_owner_only_their_own(cast):
    for slug in ("alpha", "idle"):
        cast.tenant(slug)
    cast.tenant("busy", owner=cast.outsider.email)
    before = hour_of(Month.now().previous.start)
    report(usage(requests=2), usage("busy", requests=9), usage(model="large", requests=50), usage(hour=before))
    chat = cast.server.served_models.get(name="chat")

    def shown(person):
        page = cast.browser(person).get(chat.get_absolute_url())
        used = page.context["usage"]
        rows = [(row.slug, row.used["requests"], row.used_before["requests"]) for row in used["page"].rows]
        return used["totals"]["requests"], rows

    assert shown(cast.auditor) == (11, [("busy", 9, 0), ("alpha", 2, 1), ("idle", 0, 0)])
    assert shown(cast.owner) == (2, [("alpha", 2, 1), ("idle", 0, 0)])
    rows = cast.api(cast.owner).get(f"/api/v1/models/{chat.pk}/usage/").json()["results"]
    assert [(row["tenant"], row["usage"]["requests"]) for row in rows] == [("alpha", 2), ("idle", 0)]
