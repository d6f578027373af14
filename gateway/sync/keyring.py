"""Salts and servers' API keys, read from Vault in the background and kept in memory only."""

import asyncio
import secrets
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from gateway.contract import API_KEY_FIELD, SALT_FIELD, Server, Tenant
from gateway.policy.register import Change
from gateway.policy.salts import derive
from gateway.vault import Vault, VaultError, VaultMissingError, VaultRefusedError

#: A Vault path and the field to read there.
Secret = tuple[str, str]

_READERS = 3


class Keyring:
    def __init__(self, vault: Vault, *, retry_after: float, on_change: Callable[[], None]) -> None:
        self._vault = vault
        self._retry_after = retry_after
        self._on_change = on_change
        self._values: dict[Secret, str] = {}
        # Counted, because the tenants of a group name the same path.
        self._wanted: Counter[Secret] = Counter()
        self._fallbacks: Counter[Secret] = Counter()
        #: What is wanted and not yet read, with the cause once a read has failed.
        self._unread: dict[Secret, str] = {}
        self._missing: set[Secret] = set()
        self._queue: OrderedDict[Secret, None] = OrderedDict()
        self._queued = asyncio.Event()
        self._stand_in_seed = secrets.token_urlsafe(32)
        #: Set while everything wanted has been read or has failed once.
        self.tried = asyncio.Event()
        self.tried.set()

    def salt(self, tenant: Tenant) -> str:
        """Never waits and never fails: without the salt, the tenant gets a cold cache that is still its own."""
        path = tenant.salt.path or ""
        if salt := self._values.get((path, SALT_FIELD)):
            return salt
        if (path, SALT_FIELD) in self._queue and not self._unread.get((path, SALT_FIELD)):
            self._queue.move_to_end((path, SALT_FIELD), last=False)
        # The path is part of the stand-in, so that an emergency rotation replaces a stand-in too.
        fallback = self._values.get((tenant.salt.fallback_path or "", SALT_FIELD))
        return fallback or derive(self._stand_in_seed, tenant.slug, path)

    def api_keys(self, server: Server) -> list[str]:
        """Those that have been read, in the order to try them."""
        secrets = (server.api_key_path, API_KEY_FIELD), (server.previous_api_key_path, API_KEY_FIELD)
        return [self._values[secret] for secret in secrets if secret in self._values]

    def can_call(self, server: Server) -> bool:
        return not server.api_key_path or bool(self.api_keys(server))

    def has_answer_for(self, server: Server) -> bool:
        """Whether its API key has been read, or Vault has said that there is none."""
        return self.can_call(server) or (server.api_key_path, API_KEY_FIELD) in self._missing

    @property
    def unread_paths(self) -> list[str]:
        return [path for path, _ in self._unread]

    @property
    def problems(self) -> list[str]:
        causes = Counter((name, cause) for (_, name), cause in self._unread.items() if cause)
        return [
            f"{'Salts' if name == SALT_FIELD else 'Server API keys'} not read from Vault: {count}. {cause}"
            for (name, cause), count in causes.most_common(5)
        ]

    def follow(self, change: Change) -> None:
        """Ask for what the new config names, and forget at once what it no longer does."""
        new = [*_api_keys(change.new_servers), *_salts(change.new_tenants)]
        old = [*_api_keys(change.old_servers), *_salts(change.old_tenants)]
        old_fallbacks = list(_fallbacks(change.old_tenants))
        self._wanted.update(new)
        self._wanted.subtract(old)
        self._fallbacks.update(_fallbacks(change.new_tenants))
        self._fallbacks.subtract(old_fallbacks)
        for secret in (*old, *old_fallbacks):
            if not self._fallbacks[secret]:
                del self._fallbacks[secret]
            if not self._wanted[secret]:
                del self._wanted[secret]
                self._unread.pop(secret, None)
                self._missing.discard(secret)
                self._queue.pop(secret, None)
                if secret not in self._fallbacks:
                    self._values.pop(secret, None)
        for secret in reversed(new):
            if secret not in self._values and secret not in self._unread:
                self._unread[secret] = ""
                self._enqueue(secret, first=True)
                self.tried.clear()

    async def run(self) -> None:
        # Threads of its own, so that a slow Vault cannot hold up saving a config.
        threads = ThreadPoolExecutor(_READERS, thread_name_prefix="vault")
        try:
            await asyncio.gather(*(self._read_forever(threads) for _ in range(_READERS)))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _enqueue(self, secret: Secret, *, first: bool = False) -> None:
        if secret in self._unread:
            self._queue[secret] = None
            # A missing salt costs a cold cache, but a missing API key stops a whole server's requests.
            self._queue.move_to_end(secret, last=not first and secret[1] == SALT_FIELD)
            self._queued.set()

    async def _read_forever(self, threads: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        while True:
            while not self._queue:
                self._queued.clear()
                await self._queued.wait()
            secret, _ = self._queue.popitem(last=False)
            try:
                value = await loop.run_in_executor(threads, self._read, secret)
            except VaultError as error:
                await self._failed(secret, error)
                continue
            if self._unread.pop(secret, None) is not None:
                self._values[secret] = value
            if not self._queue:
                self._settled()

    def _read(self, secret: Secret) -> str:
        try:
            return self._vault.read(*secret)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise VaultError("The answer is not Vault's. Check SALTERN_VAULT_URL.") from None

    async def _failed(self, secret: Secret, error: VaultError) -> None:
        if secret in self._unread:
            if isinstance(error, VaultMissingError):
                self._missing.add(secret)
            is_news = self._unread[secret] != str(error)
            self._unread[secret] = str(error)
            asyncio.get_running_loop().call_later(self._retry_after, self._enqueue, secret)
            if is_news and not self._queue:
                self._settled()
        # A Vault that is down for one path is down for all, and is not helped by being asked for each.
        one_path = isinstance(error, VaultMissingError | VaultRefusedError)
        await asyncio.sleep(self._retry_after / (40 if one_path else 2))

    def _settled(self) -> None:
        if all(self._unread.values()):
            self.tried.set()
        self._on_change()


def _api_keys(servers: list[Server]) -> Iterator[Secret]:
    for server in servers:
        yield from ((path, API_KEY_FIELD) for path in (server.api_key_path, server.previous_api_key_path) if path)


def _salts(tenants: list[Tenant]) -> Iterator[Secret]:
    return ((tenant.salt.path, SALT_FIELD) for tenant in tenants if tenant.salt.path)


def _fallbacks(tenants: list[Tenant]) -> Iterator[Secret]:
    return ((tenant.salt.fallback_path, SALT_FIELD) for tenant in tenants if tenant.salt.fallback_path)
