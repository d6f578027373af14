"""A backup from before a model's replacement."""

import pytest

from portal.recovery.actions import reconcile
from portal.recovery.queries import current_plan
from tenants.actions import keys, replacements, retirement, servers
from tenants.actions.requests import change_tenant
from tenants.models import ModelReplacement, Server, Tenant
from tests.tenants.test_replacement import ask, confirmed, model, moves, placements, reaches

pytestmark = pytest.mark.slow

WHY = {"reason": "Test"}


def reconciled(cast):
    """What is left to do by hand."""
    losses = " ".join(f"{loss.subject}: {loss.remedy}" for loss in current_plan().losses)
    reconcile(actor=cast.security, **WHY)
    return losses


@pytest.mark.parametrize("asked_before", [False, True])
def test_the_tenants_move_again_and_one_that_gave_a_model_up_gets_neither(cast, losing, asked_before):
    cast.add_server("new", urls=["http://127.0.0.1:10"])
    _, secret = keys.issue_key(cast.tenant(), actor=cast.owner, name="narrowed", models=["chat"])
    before, after = cast.tenant("before"), cast.tenant("after")
    if asked_before:
        ask(cast, new="large@new")
    with losing():
        change_tenant(before, actor=cast.owner, models=[], **WHY)
        if asked_before:
            replacements.confirm_replacement(model("chat@pool"), actor=cast.security, **WHY)
        assert moves(ModelReplacement.objects.get() if asked_before else confirmed(cast, new="large@new"))
        change_tenant(after, actor=cast.owner, models=[], **WHY)
        servers.retire_server(Server.objects.get(name="pool"), actor=cast.operator, **WHY)

    assert reconciled(cast) == ""
    assert placements(cast) == {"alpha": {"large": "new"}, "before": {}, "after": {}}
    assert reaches(cast, secret, "chat") == "large@new"
    assert ModelReplacement.objects.get().state == "completed"
    assert Server.objects.get(name="pool").retired_at


def test_two_replacements_in_a_row_end_at_the_last_successor(cast, losing):
    cast.tenant(), cast.add_server("new", urls=["http://127.0.0.1:10"])
    with losing():
        cast.add_server("between", urls=["http://127.0.0.1:11"])
        assert moves(confirmed(cast, new="chat@between"))
        assert moves(confirmed(cast, "chat@between", "chat@new"))

    reconciled(cast)
    assert placements(cast) == {"alpha": {"chat": "new"}}


def test_without_the_successor_one_replacement_moves_them_all_again(cast, losing):
    cast.tenant()
    with losing():
        cast.add_server("new", urls=["http://127.0.0.1:10"])
        assert moves(confirmed(cast))
        retirement.retire_model(model("chat@pool"), actor=cast.operator, **WHY)

    assert "chat@pool: It was replaced by chat@new, which the backup lacks." in reconciled(cast)
    assert placements(cast) == {"alpha": {"chat": "pool"}}
    cast.add_server("new", urls=["http://127.0.0.1:10"])
    assert moves(confirmed(cast))
    assert placements(cast) == {"alpha": {"chat": "new"}}


def test_a_replicas_word_alone_gives_no_tenant_a_model(cast, losing):
    cast.tenant(), cast.add_server("new", urls=["http://127.0.0.1:10"])
    with losing(["gateway"]):
        assert moves(confirmed(cast))

    reconciled(cast)
    assert not Tenant.objects.get().allowlist.exists()
