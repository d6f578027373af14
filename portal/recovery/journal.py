"""Keeps in Vault a journal of the changes that reconciling needs, where a restore cannot undo it.

The journal is kept in pages. The mark of the chain's head carries the page being filled, so a change costs one write.
"""

import msgspec

from audit import marks
from audit.models import ChainCheck, ChangeRecord
from portal.recovery.facts import Fact, all_of_record
from portal.recovery.models import LostJournal
from tenants.rollout import history
from tenants.rollout.models import Divergence

PAGE = 100

#: A record's number and digest, and what it did.
Entry = tuple[int, str, Fact]


def keep() -> None:
    """Bring the journal up to the newest record. One that tells of a lost history stays until that is reconciled."""
    mark = marks.read()
    divergence = history.compare(mark)
    start = mark.number // PAGE * PAGE if mark else 0
    if mark and divergence:
        start = _copy(mark, divergence).shared
        if divergence.reconciled_at is None:
            return
    head = ChangeRecord.objects.first()
    if head is None or (mark and mark.digest == head.digest):
        return
    for first in range(start, head.number, PAGE):
        last = min(first + PAGE, head.number)
        if changes := list(
            ChangeRecord.objects.filter(number__range=(first + 1, last)).defer("text").order_by("number")
        ):
            page = _page(changes)
            if last == first + PAGE:
                marks.write(page, _path(last))
            if last == head.number:
                marks.write(page)
    if divergence:
        # The last verdict was reached against the mark that has just been replaced.
        ChainCheck.objects.all().delete()


def copy_lost_history() -> None:
    """Copy what Vault knows of a lost history, if it knows of one. Raises `VaultError`."""
    mark = marks.read()
    if mark and (divergence := history.compare(mark)):
        _copy(mark, divergence)


def _copy(mark: marks.Mark, divergence: Divergence) -> LostJournal:
    if copied := LostJournal.objects.filter(divergence=divergence).first():
        return copied
    facts, shared, whole = _lacking(mark), (mark.number - 1) // PAGE * PAGE, True
    while shared:
        page = marks.read(_path(shared))
        if page and page.is_in_chain():
            break
        whole = whole and page is not None
        facts, shared = (_lacking(page) if page else []) + facts, shared - PAGE
    whole = whole and not any(_was_overwritten(fact) for fact in facts if fact.kind == "restore")
    found = {"facts": msgspec.to_builtins(facts), "whole": whole, "shared": shared, "ends_at": mark.at}
    return LostJournal.objects.get_or_create(divergence=divergence, defaults=found)[0]


def _was_overwritten(restore: Fact) -> bool:
    """Whether the database holds part of the history that an earlier restore lost: its backup is the later one.

    That history's pages were written over then, so the journal no longer says what became of the things it granted.
    """
    lost = restore.values
    return ChangeRecord.objects.filter(number__gt=lost["backup_end"], at__lte=lost["lost_until"]).exists()


def _lacking(page: marks.Mark) -> list[Fact]:
    entries = msgspec.json.decode(page.journal or "[]", type=list[Entry])
    ours = dict(ChangeRecord.objects.filter(number__in=[entry[0] for entry in entries]).values_list("number", "digest"))
    return [fact for number, digest, fact in entries if ours.get(number) != digest]


def _page(changes: list[ChangeRecord]) -> marks.Mark:
    entries = [(change.number, change.digest, fact) for change in changes for fact in all_of_record(change)]
    return marks.Mark(changes[-1].number, changes[-1].digest, changes[-1].at, msgspec.json.encode(entries).decode())


def _path(last_record: int) -> str:
    return f"marks/journal/{last_record}"
