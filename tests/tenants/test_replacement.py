"""Replacing a model for all its tenants."""

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from audit.actions import audited_transaction, record, update
from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway.contract import ROUTES
from gateway.policy.register import Register
from isolation.actions.runs import queue_run
from notices.models import Notice
from tenants import tasks
from tenants.actions import keys, lifecycle, people, replacements, retirement, servers, signing
from tenants.actions.requests import change_tenant
from tenants.models import ModelReplacement, Person, ServedModel, Server
from tenants.queries import approvals
from tenants.queries.moves import differences
from tenants.queries.replacements import awaiting, progress_of
from tenants.rollout.models import Divergence
from tests.cast import SETUP

pytestmark = pytest.mark.slow


def model(reference):
    name, _, server = reference.partition("@")
    return ServedModel.objects.get(name=name, server__name=server)


def ask(cast, old="chat@pool", new="chat@new", actor=None):
    return replacements.request_replacement(model(old), actor=actor or cast.operator, successor=model(new), reason="Go")


def confirmed(cast, old="chat@pool", new="chat@new"):
    replacement = ask(cast, old, new)
    replacements.confirm_replacement(model(old), actor=cast.security, reason="Fine")
    return replacement


def moves(replacement):
    replacements.complete_replacement(replacement, actor=SETUP)
    return replacement.state == "completed"


def placements(cast):
    return {tenant.slug: tenant.models for tenant in cast.config().tenants}


def reaches(cast, secret, name):
    register = Register()
    register.apply(cast.config())
    found = register.placement(register.identify(secret, 0), name)
    return found and f"{found[1].upstream_name}@{found[0].name}"


def everywhere(**closed):
    return dict.fromkeys(ROUTES, closed)


def clear(reference, routes):
    found = model(reference)
    servers.set_clearances(found, actor=SETUP, clearances=dict.fromkeys(found.server.urls, routes), reason="test")


@pytest.fixture
def alpha(cast):
    tenant = cast.tenant()
    cast.add_server("new", urls=["http://127.0.0.1:10"])
    return tenant


def test_two_people_move_every_tenant_through_the_api(cast, alpha):
    beta, old, new = cast.tenant("beta", models=["chat@pool", "large@pool"]), model("chat@pool"), model("chat@new")
    lifecycle.suspend_tenant(beta, actor=cast.owner, reason="Pause")
    before, url = placements(cast), f"/api/v1/models/{old.pk}/"

    asked = cast.api(cast.operator).post(f"{url}replace/", {"successor": new.pk, "reason": "New GPUs"}, format="json")
    assert asked.json()["replacement"]["state"] == "requested"
    assert not moves(ModelReplacement.objects.get())
    assert "chat@pool by chat@new" in cast.browser(cast.security).get("/approvals/").text
    assert (
        cast.api(cast.security).post(f"{url}confirm-replacement/", {"reason": "Fine"}, format="json").status_code == 200
    )
    assert placements(cast) == before
    cast.report()
    assert moves(ModelReplacement.objects.get())

    assert placements(cast) == {"alpha": {"chat": "new"}, "beta": {"chat": "new", "large": "pool"}}
    assert "chat" in [each.name for server in cast.config().servers if server.name == "pool" for each in server.models]
    assert ChangeRecord.objects.get(action="tenant.model_replaced", tenant="alpha").after == {"models": ["chat@new"]}
    steps = ChangeRecord.objects.filter(cause=ChangeRecord.objects.get(action="replacement.confirmed").number)
    assert [step.action for step in steps] == ["tenant.model_replaced"] * 2 + ["replacement.completed"]
    assert "replica-1" in cast.api(cast.auditor).get(url).json()["replacement"]["steps"][-1]["detail"]
    cast.report()
    assert all(step["done"] for step in cast.api(cast.auditor).get(url).json()["replacement"]["steps"])
    assert cast.request("gamma", models=["chat"]).allowlist.get() == new
    assert {n.tenant and n.tenant.slug for n in Notice.objects.filter(topic="model.replacement_completed")} == {
        "alpha",
        "beta",
        None,
    }
    assert Notice.objects.get(topic="approval.replacement").deliveries.get().person == cast.security


@pytest.mark.parametrize("successor", ["large@pool", "large@new"])
def test_the_old_name_and_narrowed_keys_reach_a_successor_of_another_name(cast, alpha, successor):
    bystander = cast.tenant("beta", models=[successor])
    _, theirs = keys.issue_key(bystander, actor=cast.owner, name="any")
    _, narrowed = keys.issue_key(alpha, actor=cast.owner, name="narrowed", models=["chat"])

    assert moves(confirmed(cast, new=successor))

    assert reaches(cast, narrowed, "chat") == reaches(cast, narrowed, "large") == successor
    assert reaches(cast, theirs, "chat") is None
    change_tenant(alpha, actor=cast.owner, reason="Done", models=[])
    assert reaches(cast, narrowed, "chat") is None


def test_names_follow_a_second_replacement_and_a_move_back(cast, alpha):
    cast.add_server("third", models=["huge"])
    _, secret = keys.issue_key(alpha, actor=cast.owner, name="any")
    assert moves(confirmed(cast, new="large@new"))
    assert moves(confirmed(cast, "large@new", "huge@third"))
    assert {reaches(cast, secret, name) for name in ("chat", "large", "huge")} == {"huge@third"}

    with pytest.raises(ValidationError, match="chat@pool is replaced"):
        ask(cast, "huge@third", "chat@pool")
    retirement.reinstate_model(model("chat@pool"), actor=cast.operator, reason="Back")
    assert moves(confirmed(cast, "huge@third", "chat@pool"))
    assert {reaches(cast, secret, name) for name in ("chat", "large", "huge")} == {"chat@pool"}


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda cast: clear("large@new", {}), "No route of large@new"),
        (lambda cast: clear("large@new", {"chat": {}}), "The route completions"),
        (lambda cast: clear("large@new", everywhere(long="pending")), "for: long"),
        (lambda cast: clear("large@new", everywhere(stream="leaks")), "for: stream"),
        (lambda cast: Server.objects.filter(name="new").update(discovery_error="http://secret"), "is unreachable."),
        (lambda cast: ServedModel.objects.filter(name="large").update(offered=False), "does not list"),
        (lambda cast: queue_run("change", actor=SETUP, server=model("large@new").server), "still running"),
        (lambda cast: Divergence.objects.create(number=999, digest="x", noticed_at="2020-01-01T00:00Z"), "frozen"),
        (lambda cast: cast.report(policy="fence-1/salt-1"), "earlier release"),
    ],
)
def test_nobody_moves_while_a_request_could_fail(cast, alpha, spoil, said):
    replacement = confirmed(cast, new="large@new")
    spoil(cast)

    assert not moves(replacement)
    assert placements(cast) == {"alpha": {"chat": "pool"}}
    assert said in progress_of(model("chat@pool"), cast.owner).next_step.detail


def test_the_move_waits_for_gateways_to_read_the_new_key_and_for_the_server_to_answer(cast, vault_as, simulated_vllm):
    cast.tenant()
    vault_as("web")
    new = servers.register_server(actor=SETUP, name="new", urls=[simulated_vllm.url], api_key="upstream-key")
    clear("sim-chat@new", everywhere())
    replacement = confirmed(cast, new="sim-chat@new")
    vault_as("worker")

    cast.report(unread_salts=[new.api_key_path])
    tasks.move_tenants()
    cast.report()
    hidden = simulated_vllm.models.pop(0)  # Discovery has not seen this yet.
    tasks.move_tenants()
    assert placements(cast) == {"alpha": {"chat": "pool"}}

    simulated_vllm.models.append(hidden)
    servers.rediscover(new, "upstream-key", actor=SETUP)
    cast.report()
    tasks.move_tenants()
    replacement.refresh_from_db()
    assert (replacement.tenants_moved, placements(cast)) == (1, {"alpha": {"sim-chat": "new"}})


def test_what_will_not_get_better_is_a_warning_and_holds_nothing_up(cast, alpha):
    servers.change_server(model("chat@new").server, actor=SETUP, reason="test", routes=["chat"])
    servers.set_refusals(cast.server, actor=SETUP, reason="test", refuse=["structured_output"])
    clear("chat@new", {"chat": {"image": "unsupported"}})
    ServedModel.objects.filter(server__name="new").update(max_tokens=4096, prompt_price=2)

    warnings = " ".join(differences(model("chat@pool"), model("chat@new")))
    for words in (
        "8,192 to 4,096",
        "fail: completions",
        "fail: image",
        "refuses structured output",
        "from 0.00 to 2.00",
    ):
        assert words in warnings
    assert moves(confirmed(cast))


def test_the_policy_is_checked_for_each_tenant(cast, alpha):
    cast.add_server("box", "dedicated", ["own"], ["http://127.0.0.1:11"])
    cast.tenant("records", sensitivity="regulated", isolation="dedicated", models=["own"])
    cast.tenant("both", models=["chat@pool", "large@pool"])

    with pytest.raises(ValidationError, match="records: chat is on the shared server new"):
        ask(cast, "own@box")
    with pytest.raises(ValidationError, match="alpha: own is on the dedicated server"):
        ask(cast, new="own@box")
    with pytest.raises(ValidationError, match="both: It has large@pool"):
        ask(cast, new="large@new")
    assert not ModelReplacement.objects.exists()


def test_a_conflict_that_arises_later_stops_everyone_until_it_is_settled(cast):
    for number, name in enumerate(("box", "next")):
        cast.add_server(name, "dedicated", ["own"], [f"http://127.0.0.1:1{number}"])
    tenant = cast.tenant(isolation="dedicated", models=["own@box"])
    replacement = confirmed(cast, "own@box", "own@next")
    rival = cast.tenant("rival", isolation="dedicated", models=["own@next"], owner=cast.outsider.email)

    assert not moves(replacement)
    assert not moves(replacement)
    assert "dedicated to rival" in ChangeRecord.objects.get(action="replacement.blocked").reason
    assert "rival" not in cast.browser(cast.owner).get(replacement.get_absolute_url()).text

    lifecycle.offboard_tenant(rival, actor=cast.operator, reason="Gone")
    assert moves(replacement)
    assert [server.name for server in tenant.dedicated_servers.all()] == ["next"]


def test_an_embedding_model_cannot_replace_a_chat_model(cast, alpha):
    clear("chat@pool", {"chat": {}})
    clear("large@new", {"embeddings": {}})
    with pytest.raises(ValidationError, match="none of the routes"):
        ask(cast, new="large@new")


def test_whoever_asked_cannot_confirm(cast, alpha):
    people.grant_roles(cast.member, actor=SETUP, roles=["operator", "security"], reason="test")
    ask(cast, actor=cast.member)
    with pytest.raises(PermissionDenied, match="did not ask"):
        replacements.confirm_replacement(model("chat@pool"), actor=cast.member, reason="Mine")


@pytest.mark.parametrize("renamed", [False, True])
def test_whoever_appointed_the_asker_confirms_only_while_nobody_else_can(cast, alpha, renamed):
    people.grant_roles(cast.member, actor=cast.security, roles=["operator"], reason="test")
    if renamed:
        me = cast.security
        audited_transaction(lambda: record(SETUP, "person.updated", me, **update(me, email="new@saltern.test")))()
    replacement = ask(cast, actor=cast.member)
    assert awaiting(cast.security) == [replacement]

    other = Person.objects.create(email="other@saltern.test", granted_roles=["security"], last_login=timezone.now())
    assert (awaiting(cast.security), awaiting(other)) == ([], [replacement])
    with pytest.raises(PermissionDenied, match="did not appoint"):
        replacements.confirm_replacement(model("chat@pool"), actor=cast.security, reason="Mine")


def test_a_confirmation_ends_with_its_signers_role_and_does_not_return_with_it(cast, alpha):
    people.grant_roles(cast.member, actor=SETUP, roles=["security"], reason="test")
    replacement = confirmed(cast)
    for roles in ([], ["security"]):
        people.grant_roles(cast.security, actor=SETUP, roles=roles, reason="test")

    assert not moves(replacement)
    assert replacement.state == "requested"


def test_a_confirmation_from_a_backup_does_not_count(cast, alpha):
    replacement = confirmed(cast)
    Divergence.objects.create(number=999, digest="x", reconciled_at=timezone.now())

    assert not moves(replacement)
    assert replacement.state == "requested"


def test_a_confirmation_is_for_the_replacement_that_was_shown(cast, alpha):
    shown = ask(cast)
    with pytest.raises(Conflict, match="still open"):
        ask(cast, new="large@new")
    replacements.cancel_replacement(model("chat@pool"), actor=cast.operator, reason="Another")
    ask(cast, new="large@new")
    with pytest.raises(Conflict, match="that you saw was cancelled"):
        replacements.confirm_replacement(model("chat@pool"), actor=cast.security, reason="Fine", replacement=shown.pk)


def test_a_successor_cannot_be_taken_away_or_renamed_meanwhile(cast, alpha):
    confirmed(cast)
    by, new = {"actor": cast.operator, "reason": "test"}, model("chat@new")
    with pytest.raises(Conflict, match="Cancel that replacement"):
        retirement.retire_model(new, **by)
    with pytest.raises(Conflict, match="chat"):
        servers.retire_server(new.server, **by)
    with pytest.raises(ValidationError, match="cannot change"):
        servers.change_model(new, name="other", **by)


def test_open_requests_follow_and_only_those_whose_terms_changed_are_signed_again(cast, alpha):
    pending, leaving, moving = cast.request("beta", models=["chat@pool"]), cast.tenant("gamma"), cast.tenant("delta")
    change_tenant(alpha, actor=cast.operator, reason="More", models=["chat@pool", "large@pool"])
    change_tenant(leaving, actor=cast.operator, reason="Swap", models=["large@pool"], keep_models=True)
    change_tenant(moving, actor=cast.operator, reason="Move", models=["chat@new"])
    for tenant in (alpha, pending, leaving):
        signing.approve(tenant, actor=cast.owner, reason="Yes")

    assert moves(confirmed(cast))

    def waiting(tenant):
        tenant.refresh_from_db()
        request = approvals.open_request(tenant)
        return request and (request.terms.models, bool(approvals.lines(request)[0].signature))

    assert waiting(alpha) == (("chat@new", "large@pool"), False)
    assert waiting(pending) == (("chat@new",), False)
    assert waiting(leaving) == (("large@pool",), True)
    assert waiting(moving) is None
    assert cast.sign(pending).allowlist.get() == model("chat@new")


def test_moving_more_tenants_takes_no_more_queries(cast, alpha):
    def queries(old, new):
        replacement = confirmed(cast, old, new)
        with CaptureQueriesContext(connection) as captured:
            assert moves(replacement)
        return len(captured)

    cast.add_server("third")
    few = queries("chat@pool", "chat@new")
    for slug in ("beta", "gamma", "delta"):
        cast.tenant(slug, models=["chat@new"])
    assert queries("chat@new", "chat@third") <= few


@pytest.mark.parametrize(("own", "copy", "price"), [(0, True, 2), (0, False, 0), (3, True, 3)])
def test_a_successor_without_prices_can_take_over_the_models(cast, alpha, own, copy, price):
    servers.change_model(model("chat@pool"), actor=SETUP, reason="Priced", prompt_price=2)
    servers.change_model(model("chat@new"), actor=SETUP, reason="Priced", prompt_price=own)
    browser, url = cast.browser(cast.operator), f"/models/{model('chat@pool').pk}/replace/"
    assert browser.get(url).context["form"]["copy_prices"].value() is True
    browser.post(url, {"successor": model("chat@new").pk, "reason": "Go", **({"copy_prices": "on"} if copy else {})})
    assert (ModelReplacement.objects.count(), model("chat@new").prompt_price) == (1, price)


def test_a_replacement_waits_in_the_api_and_on_its_page_only_until_it_is_confirmed(cast, alpha):
    def waiting(person):
        return [each["model"] for each in cast.api(person).get("/api/v1/approvals/replacements/").json()["results"]]

    old, browser = ask(cast).model, cast.browser(cast.security)
    assert (waiting(cast.security), waiting(cast.operator), waiting(cast.owner)) == ([old.pk], [], [])
    replacements.confirm_replacement(old, actor=cast.security, reason="Fine")
    page = browser.get(reverse("tenants:confirm-replacement", args=[old.pk]), follow=True)
    assert (waiting(cast.security), page.redirect_chain) == ([], [(old.get_absolute_url(), 302)])
    assert "is already confirmed" in page.text
