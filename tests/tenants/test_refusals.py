import pytest

from audit.models import ChangeRecord

PAGE, API = "/servers/pool/refusals/", "/api/v1/servers/pool/refusals/"


@pytest.mark.parametrize(
    ("refuse", "shapes", "left_to_old_gateways"),
    [
        (["media"], ["image", "audio", "video"], ["completions"]),
        (["structured_output"], ["structured"], ["embeddings", "rerank", "score"]),
        (["structured_output", "media"], ["image", "audio", "video", "structured"], []),
    ],
)
def test_a_refusal_reaches_the_gateways_and_can_be_lifted(cast, refuse, shapes, left_to_old_gateways):
    cast.tenant()
    (before,) = cast.config().servers
    reply = cast.api(cast.security).post(API, {"refuse": refuse, "reason": "Scans of contracts"})
    assert set(reply.json()["refusals"]) == set(refuse)
    (server,) = cast.config().servers
    assert (server.refused_shapes, server.endpoints) == (shapes, before.endpoints)
    assert server.models[0].routes == left_to_old_gateways
    assert ChangeRecord.objects.get(action="server.refusals_changed").after == {"refused_shapes": shapes}
    cast.browser(cast.security).post(PAGE, {"reason": "No longer needed"})
    assert cast.config().servers == [before]


def test_nothing_is_refused_on_a_dedicated_server(cast):
    cast.add_server("pool", isolation="dedicated")
    reply = cast.api(cast.security).post(API, {"refuse": ["media"], "reason": "Scans"})
    assert (reply.status_code, cast.config().servers[0].refused_shapes) == (409, [])


def test_the_page_names_the_tenants_and_the_gateways_that_would_lose_whole_routes(cast):
    cast.tenant("alpha")
    browser = cast.browser(cast.security)
    cast.report("upgraded", policy="fence-2/hmac-sha256-1")
    page = browser.get(PAGE).text
    assert ("Alpha" in page, "whole routes" in page) == (True, False)
    cast.report("released", policy="fence-1/hmac-sha256-1")
    page = browser.get(PAGE).text
    assert "chat, completions, responses, messages for structured output. Upgrade these first: released." in page
