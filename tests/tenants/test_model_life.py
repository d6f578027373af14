"""Deprecating, retiring and pricing a model, and a model that its server stops listing."""

from datetime import timedelta
from decimal import Decimal
from importlib import import_module

import pytest
from django.apps import apps
from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils import timezone

from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway.policy.errors import Refusal
from gateway.policy.fence import place
from gateway.policy.register import Register
from notices.models import Notice
from notices.tasks import write_reminders
from portal.overview import waiting_for
from tenants.actions import keys, retirement, servers
from tenants.actions.maintainers import name_maintainer
from tenants.actions.requests import change_tenant
from tenants.discovery import Discovery
from tenants.models import ServedModel
from tenants.queries.approvals import open_request
from tests.cast import SETUP


@pytest.fixture
def chat(cast):
    return cast.server.served_models.get(name="chat")


def gateway(cast):
    register = Register()
    register.apply(cast.config())
    return register


def listed(cast, secret):
    register = gateway(cast)
    return [model.name for model in register.models_of(register.identify(secret, 0))]


def told(topic):
    """By tenant, or under None for the staff: who is mailed."""
    notices = Notice.objects.filter(topic=topic)
    return {n.tenant and n.tenant.slug: [d.person.email.partition("@")[0] for d in n.deliveries.all()] for n in notices}


def lists(cast, *names):
    servers.accept_discovery(cast.server, Discovery("0.32.0", True, dict.fromkeys(names, 8192)), actor=SETUP)


def deprecate(cast, model, days):
    ends = timezone.localdate() + timedelta(days=days)
    retirement.deprecate_model(model, actor=cast.operator, retires_on=ends, reason="Use large")
    return ends


@pytest.mark.slow
def test_a_deprecated_model_serves_its_tenants_and_takes_no_more(cast, chat):
    alpha, beta = cast.tenant(), cast.tenant("beta", models=["large"])
    cast.tenant("gamma")
    config, ends = cast.config(), deprecate(cast, chat, 30)

    assert cast.config() == config
    assert told("model.deprecated") == {"alpha": ["owner"], "gamma": [], None: ["operator"]}
    assert str(ends) in Notice.objects.get(topic="model.deprecated", tenant=alpha).subject
    assert f"chat@pool ends on {ends}" in [item.title for item in waiting_for(cast.owner)]
    with pytest.raises(ValidationError, match="chat@pool is deprecated"):
        change_tenant(beta, actor=cast.owner, reason="More", models=["large", "chat"])
    assert change_tenant(alpha, actor=cast.owner, reason="More", models=["large", "chat"])

    retirement.reinstate_model(chat, actor=cast.operator, reason="It stays")
    assert change_tenant(beta, actor=cast.owner, reason="More", models=["large", "chat"])


@pytest.mark.parametrize("days", [-1, 5000])
def test_the_date_must_be_ahead_and_within_reach(cast, chat, days):
    with pytest.raises(ValidationError, match="from today"):
        deprecate(cast, chat, days)


@pytest.mark.slow
def test_owners_are_reminded_once_and_the_operator_is_asked_on_the_day(cast, chat):
    cast.tenant()
    deprecate(cast, chat, 5)
    write_reminders()
    assert told("model.ending") == {}
    assert not [item for item in waiting_for(cast.operator) if item.kind == "Model"]

    ServedModel.objects.update(deprecated_at=timezone.now() - timedelta(days=30))
    ServedModel.objects.filter(pk=chat.pk).update(retires_on=timezone.localdate())
    write_reminders()
    write_reminders()
    assert told("model.ending") == {"alpha": ["owner"], None: ["operator"]}
    assert Notice.objects.filter(topic="model.ending").count() == 2
    assert [item.url for item in waiting_for(cast.operator) if item.kind == "Model"] == [chat.get_absolute_url()]


@pytest.mark.slow
def test_retiring_takes_the_model_from_tenants_requests_and_gateways(cast, chat):
    alpha, beta = cast.tenant(models=["chat", "large"]), cast.tenant("beta", models=["large"])
    pending, (_, secret) = cast.request("gamma"), keys.issue_key(alpha, actor=cast.owner, name="any")
    _, narrowed = keys.issue_key(alpha, actor=cast.owner, name="narrowed", models=["chat"])
    change_tenant(beta, actor=cast.owner, reason="More", models=["large", "chat"])

    reply = cast.api(cast.operator).post(f"/api/v1/models/{chat.pk}/retire/", {"reason": "Old"}, format="json")

    assert (reply.status_code, reply.json()["state"]) == (200, "retired")
    assert (listed(cast, secret), listed(cast, narrowed)) == (["large"], [])
    assert [model.name for model in cast.config().servers[0].models] == ["large"]
    assert (open_request(beta), open_request(pending).terms.models, pending.allowlist.count()) == (None, (), 0)
    assert set(told("model.retired")) == {"alpha", "beta", "gamma", None}
    assert ChangeRecord.objects.get(action="tenant.model_retired").after == {"models": ["large@pool"]}
    with pytest.raises(ValidationError, match="chat"):
        cast.request("delta")
    with pytest.raises(Conflict, match="is retired"):
        retirement.retire_model(chat, actor=cast.operator, reason="Again")


def test_discovery_does_not_bring_a_retired_model_back_but_an_operator_can(cast, chat):
    alpha = cast.tenant()
    retirement.retire_model(chat, actor=cast.operator, reason="Old")
    records = ChangeRecord.objects.count()
    lists(cast, "chat", "large")
    assert ChangeRecord.objects.count() == records
    lists(cast, "chat", "large", "new")
    assert [model.name for model in cast.config().servers[0].models] == ["large", "new"]

    retirement.reinstate_model(chat, actor=cast.operator, reason="Needed after all")
    assert (chat.state, alpha.allowlist.count()) == ("available", 0)
    assert "chat" in [model.name for model in cast.config().servers[0].models]


def test_the_page_names_whose_traffic_stops_and_wants_the_name_typed(cast, chat):
    cast.tenant()
    cast.tenant("beta", models=["large"])
    browser, url = cast.browser(cast.operator), reverse("tenants:retire-model", args=[chat.pk])

    page = browser.get(url).text
    assert ("Alpha" in page, "Beta" in page) == (True, False)
    assert browser.post(url, {"reason": "Old", "confirmation": "large"}).status_code == 400
    assert browser.post(url, {"reason": "Old", "confirmation": "chat"}).status_code == 302


def test_every_form_that_can_stop_traffic_says_whose(cast):
    cast.tenant()
    cast.add_server("other")
    cast.tenant("beta", models=["chat@other"])
    pages = [
        *(
            (cast.operator, reverse(f"tenants:{verb}-server", args=["pool"]))
            for verb in ("reconnect", "change", "retire")
        ),
        (cast.security, reverse("tenants:set-refusals", args=["pool"])),
        (cast.security, reverse("rotation:declare") + "?scope=server&server=pool&tenant=beta"),
    ]
    for person, url in pages:
        page = cast.browser(person).get(url).text
        assert (">Alpha<" in page, ">Beta<" in page) == (True, False), url

    url = reverse("rollout:revoke-credential", args=[cast.gateway[0].pk])
    assert ">Alpha<" not in cast.browser(cast.operator).get(url).text
    cast.report()
    assert ">Alpha<" in cast.browser(cast.operator).get(url).text


def test_a_model_that_its_server_stops_listing_is_unlisted_and_people_are_told(cast, chat):
    alpha = cast.tenant(models=["chat", "large"])
    cast.tenant("beta", models=["large"])
    _, secret = keys.issue_key(alpha, actor=cast.owner, name="any")

    lists(cast, "large")
    assert listed(cast, secret) == ["large"]
    register = gateway(cast)
    with pytest.raises(Refusal, match="no longer lists it"):
        place(register, register.identify(secret, 0), {"model": "chat"})
    assert told("model.unlisted") == {"alpha": ["owner"], None: ["operator"]}
    for person in (cast.owner, cast.operator):
        assert waiting_for(person)[0].title == "The server pool no longer lists chat"

    lists(cast, "chat", "large")
    assert listed(cast, secret) == ["chat", "large"]
    assert set(told("model.relisted")) == {"alpha", None}


def test_an_unset_cached_price_is_the_prompt_price(cast, chat):
    def cached_price_after(**prices):
        reply = cast.api(cast.operator).patch(
            f"/api/v1/models/{chat.pk}/", {"reason": "Prices", **prices}, format="json"
        )
        published = cast.config().servers[0].models[0].price.cached
        assert Decimal(reply.json()["cached_price"]) == published
        return published

    assert cached_price_after(prompt_price=2, completion_price=6) == 2
    assert cached_price_after(prompt_price=3) == 3
    assert cached_price_after(cached_price=0) == 0
    assert cached_price_after(prompt_price=4) == 0
    assert cached_price_after(cached_price=None) == 4

    form = {"name": "chat", "prompt_price": 5, "completion_price": 6, "reason": "Prices"}
    for typed, expected in (("1", 1), ("", 5)):
        cast.browser(cast.operator).post(
            reverse("tenants:change-model", args=[chat.pk]), form | {"cached_price": typed}
        )
        assert cast.config().servers[0].models[0].price.cached == expected


def test_the_upgrade_unsets_only_the_cached_prices_that_nobody_chose(cast, chat):
    ServedModel.objects.update(cached_price=0)
    ServedModel.objects.filter(pk=chat.pk).update(prompt_price=2)
    import_module("tenants.migrations.0009_unset_cached_prices").unset_where_never_priced(apps, None)

    assert dict(ServedModel.objects.values_list("name", "cached_price")) == {"chat": 0, "large": None}


def test_the_list_of_models_counts_approved_tenants_alone(cast):
    cast.tenant("alpha", models=["chat"]), cast.tenant("beta", models=["chat"])
    cast.request("waiting", models=["chat", "large"])
    rows = cast.browser(cast.auditor).get("/models/").context["rows"]
    assert {model.name: tenants for model, tenants in rows} == {"chat": 2, "large": 0}


@pytest.mark.slow
def test_a_form_counts_those_whom_it_affects_up_to_a_limit(cast, monkeypatch):
    cast.tenant("alpha"), cast.tenant("beta"), cast.tenant("gamma")
    monkeypatch.setattr("web.operations.MAX_AFFECTED_NAMED", 1)
    for limit, words in (3, "and 2 more."), (1, "and at least 1 more."):
        monkeypatch.setattr("web.operations.MAX_AFFECTED_COUNTED", limit)
        assert words in cast.browser(cast.operator).get("/servers/pool/retire/").text


def test_the_form_shows_prices_without_trailing_zeros(cast, chat):
    ServedModel.objects.filter(pk=chat.pk).update(prompt_price="0.25", completion_price=100)
    form = cast.browser(cast.operator).get(reverse("tenants:change-model", args=[chat.pk])).context["form"]
    assert [form[f"{kind}_price"].value() for kind in ("prompt", "cached", "completion")] == ["0.25", None, "100"]


@pytest.mark.parametrize(("rpm", "left"), [(5, None), (9, ("chat@pool",))])
def test_retiring_the_model_that_a_swap_asked_for_keeps_the_one_that_serves(cast, rpm, left):
    tenant = cast.tenant(rpm=5)
    change_tenant(tenant, actor=cast.owner, reason="Swap", models=["large@pool"], keep_models=True, rpm=rpm)
    retirement.retire_model(cast.server.served_models.get(name="large"), actor=cast.operator, reason="Gone")
    request = open_request(tenant)
    assert (request and request.terms.models, cast.config().tenants[0].models) == (left, {"chat": "pool"})


def test_a_maintainer_sees_that_their_tenants_model_ends(cast, chat):
    name_maintainer(cast.tenant(), actor=cast.owner, email=cast.member.email, reason="Holiday")
    ends = deprecate(cast, chat, 30)
    assert f"chat@pool ends on {ends}" in cast.browser(cast.member).get("/").text


def test_search_finds_a_retired_model(cast, chat):
    retirement.retire_model(chat, actor=cast.operator, reason="Gone")
    assert chat.get_absolute_url() in cast.browser(cast.operator).get("/search/", {"q": "chat"}, follow=True).text
