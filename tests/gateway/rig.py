"""Gateways between a portal double and a model server, with real Redis and Vault, on a loop of their own."""

import asyncio
import io
import json
import os
import threading
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from unittest.mock import patch

import redis
import requests
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from gateway.contract import API_KEY_FIELD, CONFIG_CHANNEL, SALT_FIELD
from gateway.main import serving
from gateway.routes import ROUTE_TABLE
from gateway.settings import Address, Settings
from portal.stack.state import free_port
from tests.gateway.configs import SALTS, SERVER_KEY, body, secret
from tests.gateway.portal_double import TOKEN, PortalDouble
from tests.polling import wait_for


def store(vault_server, path, value):
    name = SALT_FIELD if path.startswith("salts/") else API_KEY_FIELD
    vault_server.root.secrets.kv.v2.create_or_update_secret(path, {name: value}, mount_point="saltern")


def store_the_cast(vault_server):
    for path, value in {**SALTS, "servers/shared/1": SERVER_KEY}.items():
        store(vault_server, path, value)


class Endpoint:
    """A gateway as its callers see it."""

    def __init__(self, settings):
        self.settings = settings
        self.url = settings.listen.url

    def post(self, route="chat", name="a", *, text="Hello", headers=None, **fields):
        return requests.post(
            self.url + ROUTE_TABLE[route].path,
            json=body(route, text, **fields),
            headers={"Authorization": f"Bearer {secret(name)}"} | (headers or {}),
            stream=fields.get("stream") is True,
            timeout=60,
        )

    def get(self, path, name="a", headers=None):
        return requests.get(self.url + path, headers=headers or {"Authorization": f"Bearer {secret(name)}"}, timeout=60)

    def internal(self, path):
        return requests.get(self.settings.internal.url + path, timeout=60)

    def samples(self):
        families = text_string_to_metric_families(self.internal("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        (value,) = (each.value for each in self.samples() if (each.name, each.labels) == (name, labels))
        return value


class Gateway(Endpoint):
    def __init__(self, rig, settings):
        super().__init__(settings)
        self.log = io.BytesIO()
        self._rig = rig
        self._stack = AsyncExitStack()

    def start(self, **changes):
        self.settings = replace(self.settings, **changes)
        self.replica = self._rig.run(self._stack.enter_async_context(serving(self.settings, self.log)))
        return self

    def stop(self):
        self._rig.run(self._stack.aclose())

    def logged(self, reply):
        """The log's line for the request that got this reply."""

        def line():
            lines = map(json.loads, self.log.getvalue().splitlines())
            return next((each for each in lines if each["request"] == reply.headers["X-Request-Id"]), None)

        return wait_for(line, "the log line", interval=0.01)

    def restart(self, **changes):
        self.stop()
        self.start(**changes)

    @property
    def status(self):
        return self._rig.portal.status_of(self.replica.name)


class Rig:
    def __init__(self, loop, folder, redis_url, vault_access):
        self._loop, self._folder, self.redis_url, self._vault_access = loop, folder, redis_url, vault_access
        self.gateways = []
        self.portal = PortalDouble()
        self.run(self.portal.listen())

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def settings(self, **changes):
        listen, internal = Address("127.0.0.1", free_port()), Address("127.0.0.1", free_port())
        usual = Settings(self.portal.url, TOKEN, self.redis_url, self._vault_access, self._folder / str(listen.port))
        return replace(usual, **{"listen": listen, "internal": internal, "interval": 0.1, "drain_timeout": 1} | changes)

    def start(self, **changes):
        self.gateways.append(Gateway(self, self.settings(**changes)))
        return self.gateways[-1].start()

    def push(self):
        with suppress(redis.RedisError), redis.Redis.from_url(self.redis_url) as client:
            client.publish(CONFIG_CHANNEL, "{}")

    def publish(self, *tenants, servers=(), removed=(), salts_read=True):
        """Change the config and wait until every gateway has confirmed it."""
        self.portal.change(tenants, servers, removed)
        self.push()
        for gateway in self.gateways:
            self.wait_until_confirmed(gateway.replica.name, salts_read=salts_read)

    def wait_until_confirmed(self, replica, *, salts_read=True):
        def confirmed():
            status = self.portal.status_of(replica)
            return status.applied == self.portal.version and not (salts_read and status.unread_salts)

        wait_for(confirmed, f"{replica} to confirm the config", interval=0.005)


@contextmanager
def _long_timeouts():
    """A replica waits a few seconds for the portal, Vault and a server, which a busy machine can use up."""
    with (
        patch.multiple("gateway.replica", _PORTAL_TIMEOUT=60, _VAULT_TIMEOUT=60, _SHUTDOWN_TIMEOUT=60),
        patch("gateway.proxy.upstream._CONNECT_TIMEOUT", 60),
    ):
        yield


@contextmanager
def rigged(folder, redis_url, vault_access):
    loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    rig = Rig(loop, folder, redis_url, vault_access)
    try:
        with _long_timeouts():
            yield rig
    finally:
        for gateway in rig.gateways:
            gateway.stop()
        rig.run(rig.portal.runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def environment_for(settings):
    """What makes a process of its own take these settings."""
    values = {
        "PORTAL_URL": settings.portal_url,
        "GATEWAY_TOKEN": settings.token,
        "LIMITS_URL": settings.limits_url,
        "VAULT_URL": settings.vault.url,
        "VAULT_ROLE_ID": settings.vault.role_id,
        "VAULT_SECRET_ID": settings.vault.secret_id,
        "GATEWAY_STATE": str(settings.state),
        "GATEWAY_REPLICA": settings.replica,
        "GATEWAY_LISTEN": f"{settings.listen.host}:{settings.listen.port}",
        "GATEWAY_INTERNAL": f"{settings.internal.host}:{settings.internal.port}",
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SALTERN_")}
    return inherited | {f"SALTERN_{name}": value for name, value in values.items()}
