"""Gathers what Vault and the replicas remember of the history that the database has lost."""

from dataclasses import dataclass
from datetime import datetime

import msgspec

from gateway import contract
from portal.recovery import facts
from portal.recovery.models import LostJournal, Reconciliation
from tenants.rollout.models import Divergence, Replica
from tenants.rollout.queries import Fleet, config_at, open_divergences, version_at

VAULT = "Vault"


@dataclass(frozen=True)
class Witness:
    name: str
    #: The last lost change that it knows of.
    remembers: int
    has_told: bool
    detail: str


@dataclass(frozen=True)
class Evidence:
    #: What the database recorded before this moment came from the backup.
    noticed_at: datetime
    known: dict[str, dict[str, facts.Known]]
    witnesses: list[Witness]
    #: If it is not, only replicas report the loss, and the alarm may be false.
    vault_is_witness: bool
    #: The last lost change up to which Vault's journal is whole, and when it was made.
    journal_end: int
    journal_ends_at: datetime | None
    #: Replicas that are about to send their config, and those that have not been heard since the restore.
    awaited: list[Replica]
    unheard: list[Replica]
    #: Replicas that hold the same lost version as one of the witnesses.
    agreeing: list[Replica]

    @property
    def knows_tokens(self) -> bool:
        """Only Vault's journal covers tokens and people."""
        return all(witness.remembers <= self.journal_end for witness in self.witnesses)

    @property
    def knows_config(self) -> bool:
        told = [witness.remembers for witness in self.witnesses if witness.has_told]
        return max([self.journal_end, *told]) >= max(witness.remembers for witness in self.witnesses)

    def of(self, kind: str) -> dict[str, facts.Known]:
        return self.known.get(kind, {})


def gather() -> Evidence | None:
    """Nothing, unless a restore waits to be reconciled. It reads the database alone."""
    divergences = list(open_divergences().select_related("replica"))
    if not divergences:
        return None
    journals = LostJournal.objects.filter(divergence__in=divergences).select_related("divergence")
    noticed_at, journal_end, ends_at = divergences[0].noticed_at, 0, None
    earlier = Reconciliation.objects.filter(change__action=facts.RECONCILED).first()
    if earlier and not journals and all(_missed_earlier_restore(earlier, divergence) for divergence in divergences):
        # These hold the history that was lost that time, and know nothing of what has been granted since.
        noticed_at, journal_end = earlier.noticed_at, earlier.journal_end

    witnesses, testimony = [], []
    for journal in journals:
        number = journal.divergence.number
        detail = "Its journal of what was withdrawn is whole." if journal.whole else "Part of its journal is missing."
        witnesses.append(Witness(VAULT, number, journal.whole, detail))
        testimony.append((number, 1, VAULT, msgspec.convert(journal.facts, list[facts.Fact])))
        journal_end, ends_at = max(journal_end, number if journal.whole else 0), journal.ends_at
    backup = config_at(version_at(noticed_at)) if any(divergence.held for divergence in divergences) else None
    copied = {journal.divergence.pk for journal in journals}
    for divergence in divergences:
        name = divergence.replica.name if divergence.replica else VAULT
        if divergence.replica or divergence.pk not in copied:
            detail = "It has sent the config that it serves." if divergence.held else "It has not sent its config."
            witnesses.append(Witness(name, divergence.number, bool(divergence.held), detail))
        if backup and divergence.held:
            held = msgspec.json.decode(divergence.held, type=contract.Config)
            told = facts.of_config(backup, held, ahead_of_vault=divergence.number > journal_end)
            testimony.append((divergence.number, 0, name, list(told)))

    heard = {divergence.replica for divergence in divergences if divergence.held}
    untold = {divergence.replica for divergence in divergences if not divergence.held} - heard
    replicas = Fleet.now().replicas
    return Evidence(
        noticed_at=noticed_at,
        known=facts.merge((source, told) for _, _, source, told in sorted(testimony, key=lambda entry: entry[:2])),
        witnesses=witnesses,
        vault_is_witness=bool(copied) or any(divergence.replica is None for divergence in divergences),
        journal_end=journal_end,
        journal_ends_at=ends_at,
        awaited=[replica for replica in replicas if replica in untold and not replica.is_silent],
        unheard=[replica for replica in replicas if replica.last_seen < noticed_at and replica not in heard | untold],
        agreeing=[replica for replica in replicas if replica.diverged and replica not in heard | untold],
    )


def _missed_earlier_restore(earlier: Reconciliation, divergence: Divergence) -> bool:
    return divergence.silent_since is not None and divergence.silent_since < earlier.noticed_at
