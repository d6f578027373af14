from hypothesis import given, settings
from hypothesis import strategies as st

from simulator.cache import BLOCK_SIZE, PrefixCache

# Few distinct blocks, so that shared prefixes and equal blocks at different places are common.
prompts = st.builds(
    lambda blocks, tail: tuple("".join(letter * BLOCK_SIZE for letter in blocks) + "a" * tail),
    st.text("ab", max_size=4),
    st.sampled_from([0, 1, BLOCK_SIZE - 1]),
)
histories = st.lists(st.tuples(prompts, st.sampled_from([None, "null", "one", "two"])), min_size=2, max_size=12)
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def reusable(prompt, salt, earlier):
    ends = range(BLOCK_SIZE, len(prompt), BLOCK_SIZE)
    same_salt = [other for other, other_salt in earlier if other_salt == salt]
    return max((end for end in ends for other in same_salt if other[:end] == prompt[:end]), default=0)


@quick
@given(histories)
def test_a_hit_is_the_longest_whole_block_prefix_seen_under_the_same_salt(history):
    cache = PrefixCache()
    for step, (prompt, salt) in enumerate(history):
        assert cache.lookup(prompt, salt) == reusable(prompt, salt, history[:step])
        cache.store(prompt, salt)


@quick
@given(histories, st.integers(1, 5))
def test_a_full_cache_stays_bounded_and_keeps_the_head_of_the_latest_prompt(history, capacity):
    cache = PrefixCache(capacity)
    for prompt, salt in history:
        cache.store(prompt, salt)
        assert len(cache) <= capacity
        assert cache.lookup(prompt, salt) == min(reusable(prompt, salt, [(prompt, salt)]), capacity * BLOCK_SIZE)


def test_the_least_recently_used_prompt_is_evicted():
    cache, prompt = PrefixCache(2), ["a"] * (BLOCK_SIZE + 1)
    for salt in ["first", "second", "first", "third"]:
        cache.store(prompt, salt)
    assert [cache.lookup(prompt, salt) for salt in ["first", "second", "third"]] == [BLOCK_SIZE, 0, BLOCK_SIZE]
