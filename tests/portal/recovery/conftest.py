from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from django.db import transaction

from portal.recovery import journal
from portal.recovery.tasks import watch_history
from tests.audit.vault_marks import worker

__all__ = ["worker"]


@pytest.fixture
def losing(cast, worker):
    """What happens in `with losing():` reaches Vault and a replica, and is then lost to the database."""

    @contextmanager
    def lose(remembered_by=("vault", "gateway")):
        cast.report()
        journal.keep()
        lost = SimpleNamespace()
        with transaction.atomic():
            yield lost
            if "vault" in remembered_by:
                journal.keep()
            lost.config = cast.config()
            transaction.set_rollback(True)
        if "gateway" in remembered_by:
            cast.report(applied=lost.config.version, held=lost.config)
        watch_history()

    return lose


@pytest.fixture(params=["vault", "gateway"])
def losing_to_one(losing, request):
    """Either witness must be enough on its own."""
    return lambda: losing([request.param])
