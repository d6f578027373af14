"""Real PostgreSQL, Redis, Vault and Prometheus for tests. Each starts when first asked for, once per test process."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
import redis

from portal.stack.binaries import fetch, service_binaries
from portal.stack.postgres import Postgres
from portal.stack.prometheus import Prometheus
from portal.stack.state import State
from portal.stack.valkey import Valkey
from portal.stack.vault import VaultServer
from tests import polling
from tests.dns_server import dns_server


class SlowVault(VaultServer):
    """Its clients wait a minute for it, which is enough on a busy machine."""

    def access(self, role):
        return replace(super().access(role), timeout=60)


@contextmanager
def running(service):
    try:
        service.start()
        yield service
    finally:
        service.stop()


def static_job(name, urls):
    """A job that scrapes /metrics under each of these base URLs."""
    targets = [
        {"targets": [url.netloc], "labels": {"__scheme__": url.scheme, "__metrics_path__": f"{url.path}/metrics"}}
        for url in map(urlsplit, urls)
    ]
    return {"job_name": name, "static_configs": targets}


@pytest.fixture(scope="session")
def wait_for():
    return polling.wait_for


@pytest.fixture(scope="session")
def binaries():
    return service_binaries()


@pytest.fixture(scope="session")
def nginx_binary():
    return fetch(["nginx==1.31.1"]).find("nginx")


@pytest.fixture(scope="session")
def postgres_server(binaries, tmp_path_factory):
    with running(Postgres(State(tmp_path_factory.mktemp("postgres")), binaries, durable=False)) as server:
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres_server):
    from django.conf import settings

    url = urlsplit(postgres_server.superuser_url)
    settings.DATABASES["default"].update(
        HOST=url.hostname, PORT=url.port, USER=url.username, PASSWORD=url.password, NAME=url.path.lstrip("/")
    )


@pytest.fixture(scope="session")
def django_db_keepdb():
    """The whole server is thrown away. Dropping the database first would wait for the live server's connections."""
    return True


@pytest.fixture(scope="session")
def redis_server(binaries, tmp_path_factory):
    with running(Valkey(State(tmp_path_factory.mktemp("redis")), binaries, durable=False)) as server:
        yield server


@pytest.fixture(scope="session")
def redis_url(redis_server):
    return redis_server.url(0)


@pytest.fixture
def empty_redis_url(redis_server):
    """Another database of the same server, emptied for this test."""
    with redis.Redis.from_url(redis_server.url(1)) as client:
        client.flushdb()
    return redis_server.url(1)


@pytest.fixture
def private_redis(binaries, tmp_path_factory):
    """A server that this test may `stop()` and `start()` again on the same port."""
    with running(Valkey(State(tmp_path_factory.mktemp("redis")), binaries, durable=False)) as server:
        yield server


@pytest.fixture(scope="session")
def vault_server(binaries, tmp_path_factory):
    with running(SlowVault(State(tmp_path_factory.mktemp("vault")), binaries)) as server:
        yield server


@pytest.fixture
def sealable_vault(vault_server):
    """The session's Vault, unsealed again after the test however it ends."""
    yield vault_server
    vault_server.unseal()


@pytest.fixture(scope="session")
def prometheus_scraping(binaries, tmp_path_factory):
    """`with prometheus_scraping({"job": [base URL, ...]}) as prometheus`, for a fixture of any scope."""

    def scraping(targets, *, jobs=(), interval="250ms"):
        jobs = [*jobs, *(static_job(name, urls) for name, urls in targets.items())]
        return running(Prometheus(State(tmp_path_factory.mktemp("prometheus")), binaries, jobs, interval=interval))

    return scraping


@pytest.fixture
def start_prometheus(prometheus_scraping):
    """The same as a plain call, for the length of one test."""
    with ExitStack() as servers:
        yield lambda targets, **options: servers.enter_context(prometheus_scraping(targets, **options))


@pytest.fixture
def dns(settings):
    """The only DNS server that sources are looked up at."""
    with dns_server() as server:
        settings.DNS_SERVERS = [server.server_address]
        yield server
