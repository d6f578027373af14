"""Any order of requests, faults and single steps keeps the promises, and comes to rest with one salt each."""

from contextlib import suppress
from unittest.mock import patch

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from audit.chain import verify_chain
from audit.errors import Conflict
from gateway.vault import Vault, VaultError
from rotation import actions, reconciler
from rotation.actions import steps
from tenants.actions.lifecycle import offboard_tenant


def events(rig, alpha, bravo):
    def crash_after_vault():
        with patch.object(steps, "mark_stored"), patch.object(steps, "complete"):
            reconciler.advance()

    def without_vault():
        with patch.object(Vault, "call", side_effect=VaultError("Vault is away.")):
            reconciler.advance()

    return {
        "rotate": lambda: actions.rotate(alpha, **rig.signed),
        "emergency": lambda: actions.rotate(alpha, emergency=True, **rig.signed),
        "partner leaves": lambda: offboard_tenant(bravo, **rig.signed),
        "advance": reconciler.advance,
        "store only": reconciler._store,
        "crash": crash_after_vault,
        "outage": without_vault,
        "one confirms": lambda: rig.cast.report("one"),
        "both confirm": rig.confirm,
        "wait": lambda: rig.clock.skip(seconds=31),
    }


@pytest.mark.slow
def test_no_order_of_events_loses_a_salt_revives_one_or_leaves_one_behind(rig):
    known = list(events(rig, None, None))

    @settings(max_examples=10, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.sampled_from([*known, "rotate", "advance", "advance"]), min_size=6, max_size=12))
    def check(story):
        with transaction.atomic():
            # Vault is not rolled back, so each story starts on a salt of its own.
            actions.rotate(alpha, emergency=True, **rig.signed)
            rig.settle()
            happen, seen = events(rig, alpha, bravo), [rig.published(alpha).path]
            for event in story:
                with suppress(Conflict):
                    happen[event]()
                salt = rig.published(alpha)
                if salt.path:
                    assert reconciler.vault().holds(salt.path)
                    assert salt.path == seen[-1] or salt.path not in seen
                if event == "emergency":
                    assert (salt.path, salt.fallback_path) == (None, None)
                seen.append(salt.path)
            rig.clock.skip(seconds=31)
            rig.settle()
            rig.assert_at_rest()
            assert verify_chain().ok
            transaction.set_rollback(True)

    alpha, bravo = rig.pair()
    check()
