"""The walks of tests/tenants/test_one_person.py, more and longer than the suite has time for."""

import pytest

from tests.tenants.test_one_person import OnePerson, TwoIdentities, register, walk_at_random

__all__ = ["register"]


@pytest.mark.parametrize("machine", [OnePerson, TwoIdentities])
def test_one_person_gains_nothing_in_long_walks(register, machine):
    walk_at_random(machine, examples=40, steps=15)
