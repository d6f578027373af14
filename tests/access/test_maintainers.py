import pytest

from tenants.actions.maintainers import name_maintainer
from tests.access.rule import REASON
from tests.access.test_routes import is_refusal
from tests.access.world import RULES


@pytest.mark.slow
@pytest.mark.django_db
def test_of_what_only_its_owner_may_do_a_maintainer_gets_keys_changes_and_alerts(world, undone):
    name_maintainer(world.alpha, actor=world.owner, email=world.member.email, **REASON)
    gained = set()
    for rule in RULES:
        if "owner" in rule.who and "member" not in rule.who:
            with undone():
                rule.prepare(world, world.alpha)
                if not is_refusal(world.call(rule, "member", world.alpha)):
                    gained.add(rule.route)
    assert gained == {
        *("tenants:issue-key", "tenants:replace-key", "tenants:revoke-key", "tenants:change", "tenants:change-limits"),
        *("api:tenant-keys", "api:key-replace", "api:key-revoke", "api:tenant-detail", "api:selection-limits"),
        *("usage:acknowledge", "api:alert-acknowledge"),
        *("rotation:deliver-key", "rotation:renew-delivery", "rotation:stop-delivery"),
        *("api:deliver-key", "api:key-delivery-replace", "api:key-delivery-stop"),
    }
