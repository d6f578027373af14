from contextlib import contextmanager

import pytest
from django.db import transaction
from django.test import override_settings

from simulator import serve_in_thread
from tests.access.world import World


@contextmanager
def _undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@pytest.fixture
def undone():
    return _undone


@pytest.fixture(scope="module")
def built_world(django_db_setup, django_db_blocker, vault_server):
    with (
        django_db_blocker.unblock(),
        override_settings(VAULT=vault_server.access("web")),
        serve_in_thread(key="upstream-key") as vllm,
        _undone(),
    ):
        yield World(vllm)


@pytest.fixture
def world(built_world, db):
    return built_world
