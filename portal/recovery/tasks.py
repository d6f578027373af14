from datetime import datetime

from django.contrib.sessions.models import Session
from django.utils import timezone

from audit.reconcilers import reconciler
from gateway.vault import VaultError
from portal.recovery import actions, journal
from portal.recovery.models import LostJournal


@reconciler(lock="history")
def watch_history() -> datetime | None:
    """Keep the mark and the journal in Vault current, or notice that the database has fallen behind them."""
    retry_at = None
    try:
        journal.keep()
    except VaultError:  # The Changes page says so meanwhile.
        retry_at = timezone.now()
    unapplied = LostJournal.objects.filter(doors_closed=False)
    if pending := list(unapplied.values_list("pk", flat=True)):
        actions.reapply_revocations()
        Session.objects.all().delete()
        unapplied.filter(pk__in=pending).update(doors_closed=True)
    return retry_at
