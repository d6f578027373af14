"""Valkey, which speaks Redis's protocol, on loopback and behind a password."""

from typing import Any

import redis

from portal.stack.binaries import Binaries
from portal.stack.service import Service
from portal.stack.state import HOST, State, write_private


class Valkey(Service):
    def __init__(self, state: State, binaries: Binaries, *, durable: bool = True) -> None:
        super().__init__("redis", state)
        self.port = state.port(self.name)
        self._program = binaries.find("valkey-server", "redis-server")
        self._durable = durable
        self._password = state.password(self.name)
        self._config = state.folder(self.name) / "redis.conf"

    def url(self, database: int) -> str:
        return f"redis://:{self._password}@{HOST}:{self.port}/{database}"

    def prepare(self) -> None:
        lines = [
            f"bind {HOST}",
            f"port {self.port}",
            f"requirepass {self._password}",
            'save ""',
            f"appendonly {'yes' if self._durable else 'no'}",
        ]
        write_private(self._config, "\n".join(lines) + "\n")

    def command(self) -> list[str]:
        return [self._program, str(self._config)]

    def options(self) -> dict[str, Any]:
        return super().options() | {"cwd": self._config.parent}

    def answers(self) -> bool:
        try:
            with redis.Redis.from_url(self.url(0), socket_timeout=5) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False
