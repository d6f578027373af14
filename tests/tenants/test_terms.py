"""Whatever is asked for, the part that applies without signatures never gives more than was there before."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenants.terms import LIMITS, SENSITIVITIES, Terms, narrowed


def some(*items):
    return st.sets(st.sampled_from(items)).map(sorted).map(tuple)


@st.composite
def terms(draw):
    scope = draw(st.sampled_from(["tenant", "group", "key", "user"]))
    limit = st.none() | st.integers(1, 5)
    return Terms(
        name=draw(st.sampled_from("ab")),
        owner=draw(st.sampled_from(["a@saltern.test", "b@saltern.test"])),
        sensitivity=draw(st.sampled_from(SENSITIVITIES)),
        isolation=draw(st.sampled_from(["shared", "dedicated"])),
        models=draw(some("chat@one", "chat@two", "large@one")),
        rpm=draw(limit),
        tpm=draw(limit),
        concurrency=draw(limit),
        budget=draw(st.none() | st.integers(0, 5).map(Decimal)),
        cache_scope=scope,
        group=draw(st.sampled_from("gh")) if scope == "group" else "",
        never_share=draw(some("x", "y")),
    )


@pytest.mark.slow
@given(terms(), terms())
def test_what_applies_at_once_never_widens(current, wanted):
    now = narrowed(current, wanted)
    assert set(now.models) <= set(current.models)
    assert set(now.never_share) >= set(current.never_share)
    assert (now.owner, now.isolation) == (current.owner, current.isolation)
    assert SENSITIVITIES.index(now.sensitivity) >= SENSITIVITIES.index(current.sensitivity)
    assert now.group in {"", current.group}
    assert (now.cache_scope == "group") == bool(now.group)
    if current.cache_scope in {"key", "user"}:
        assert now.cache_scope == current.cache_scope
    for name in LIMITS:
        if getattr(current, name) is not None:
            assert getattr(now, name) <= getattr(current, name)


@pytest.mark.slow
@given(terms(), terms())
def test_all_that_narrows_applies_the_first_time(current, wanted):
    now = narrowed(current, wanted)
    assert narrowed(now, wanted) == now
    assert narrowed(current, current) == current


@pytest.mark.slow
@given(terms(), terms())
def test_the_digest_differs_whenever_the_terms_do(one, other):
    assert (one.digest == other.digest) == (one == other)
