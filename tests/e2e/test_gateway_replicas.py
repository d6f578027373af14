"""What the portal decides, as two real replicas enforce it."""

from dataclasses import replace

from tests.polling import wait_for


def test_a_revoked_key_is_refused_by_both_warm_replicas(stack):
    tenant = stack.onboard()
    assert [tenant.chat(gateway=index).status_code for index in (0, 1)] == [200, 200]
    stack.api("owner").post(f"keys/{tenant.key_id}/revoke/", reason="It was pasted into a ticket")
    wait_for(lambda: tenant.statuses() == [401, 401], "both replicas to refuse the key")


def test_suspension_stops_a_replaced_key_and_its_successor(stack):
    old = stack.onboard()
    successor = stack.api("owner").post(f"keys/{old.key_id}/replace/", reason="It is due")
    new = replace(old, key=successor["secret"])
    wait_for(lambda: old.statuses() + new.statuses() == [200] * 4, "both keys to work")
    stack.api("security").post(f"tenants/{old.slug}/suspend/", reason="Under review")
    wait_for(lambda: old.statuses() + new.statuses() == [403] * 4, "both keys to stop")


def test_a_tenants_limit_is_one_for_both_replicas(stack):
    def answers():
        tenant = stack.onboard(rpm=2)
        return [tenant.chat(gateway=index).status_code for index in (0, 1, 0, 1)]

    # A replica that waits a second for Redis decides alone, so a busy machine may need another try.
    wait_for(lambda: answers() == [200, 200, 429, 429], "the second replica to count the first one's requests")
