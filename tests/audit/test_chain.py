import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import DatabaseError, connection, transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from audit.actions import audited_transaction, record
from audit.chain import verify_chain
from audit.models import ChangeRecord
from tenants.models import Person
from tests.audit.tampering import alter, remove, write
from tests.cast import SETUP

pytestmark = pytest.mark.django_db

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.decimals(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_the_chain_stays_whole_under_concurrent_writers_of_which_some_fail():
    @audited_transaction
    def write_and_fail():
        write()
        raise KeyError

    def writer(_):
        try:
            for _ in range(10):
                write(2)
                with pytest.raises(KeyError):
                    write_and_fail()
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(writer, range(6)))
    verdict = verify_chain()
    assert (verdict.ok, verdict.records) == (True, 120)


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
def test_a_writer_that_freezes_is_ended_and_blocks_nobody(settings):
    frozen, thawed = threading.Event(), threading.Event()

    @audited_transaction
    def write_and_freeze():
        try:
            write(reason="after thawing" if thawed.is_set() else "never committed")
        finally:  # A busy machine may have frozen it already.
            settings.WRITER_IDLE_SECONDS = 0
            frozen.set()
        thawed.wait(60)

    settings.WRITER_IDLE_SECONDS = 1
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(write_and_freeze)
        assert frozen.wait(60)
        write(reason="meanwhile")
        thawed.set()
        stuck.result()
        pool.submit(lambda: connection.close())
    assert [change.reason for change in ChangeRecord.objects.all()] == ["after thawing", "meanwhile"]


def test_a_record_cannot_be_written_without_the_writers_lock():
    with pytest.raises(RuntimeError, match="audited_transaction"):
        record(SETUP, "test.written", Person(pk=1))


@pytest.mark.parametrize("statement", ["UPDATE audit_changerecord SET reason = 'x'", "DELETE FROM audit_changerecord"])
def test_the_database_refuses_to_change_a_record(statement):
    write()
    with pytest.raises(DatabaseError, match="Cannot update or delete"), transaction.atomic():
        connection.cursor().execute(statement)


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"actor": "someone else"}, "shows other values"),
        ({"after": {"rpm": 1}}, "shows other values"),
        ({"tenant": "alpha"}, "shows other values"),
        ({"text": "{}"}, "does not match its digest"),
        ({"digest": "f" * 64}, "does not match its digest"),
    ],
)
def test_an_altered_record_is_named(columns, problem):
    write(5)
    alter(3, **columns)
    alter(5, reason="a later fault")
    verdict = verify_chain()
    assert (verdict.first_bad, verdict.records) == (3, 2)
    assert problem in verdict.problem


@pytest.mark.parametrize("number", [1, 3])
def test_a_removed_record_is_named(number):
    write(5)
    remove(ChangeRecord.objects.filter(number=number))
    assert verify_chain().problem == f"Record {number} is missing."


@pytest.mark.slow
@settings(max_examples=40)
@given(after=st.dictionaries(TEXT, VALUES, max_size=3), reason=TEXT)
def test_any_value_still_verifies_once_postgresql_has_stored_it(after, reason):
    with transaction.atomic():
        write(after=after, reason=reason)
        assert verify_chain().ok
        transaction.set_rollback(True)
