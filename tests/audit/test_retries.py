from audit.retries import Backoff


def test_pauses_grow_up_to_the_longest_and_stay_there():
    backoff = Backoff(first=2, factor=3, longest=60)
    pauses = [backoff.pause(failures).total_seconds() for failures in (0, 1, 2, 3, 4, 5, 10**9)]
    assert pauses == [2, 2, 6, 18, 54, 60, 60]


def test_only_a_policy_with_a_number_of_attempts_gives_up():
    limited = Backoff(first=1, longest=1, max_attempts=3)
    assert [limited.gives_up(failures) for failures in (2, 3, 4)] == [False, True, True]
    assert not Backoff(first=1, longest=1).gives_up(10**9)
