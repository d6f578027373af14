from contextlib import suppress

from celery import shared_task
from django.contrib.sessions.models import Session

from audit.reconcilers import alone
from gateway.vault import VaultError
from portal.recovery import actions, journal
from portal.recovery.models import LostJournal


@shared_task
def watch_history() -> None:
    """Keep the mark and the journal in Vault current, or notice that the database has fallen behind them."""
    with alone("history") as free:
        if not free:
            return
        # The Changes page says so while Vault is away, and the next run catches up.
        with suppress(VaultError):
            journal.keep()
        unapplied = LostJournal.objects.filter(doors_closed=False)
        if pending := list(unapplied.values_list("pk", flat=True)):
            actions.close_doors()
            Session.objects.all().delete()
            unapplied.filter(pk__in=pending).update(doors_closed=True)
