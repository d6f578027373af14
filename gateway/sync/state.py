"""The folder that lets a replica start while the portal is away. It holds no salt and no key."""

import fcntl
import os
import re
import secrets
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gateway.contract import Config, Server, Tenant
from gateway.environment import SettingError


def write_durably(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class StateFolder:
    def __init__(self, path: Path, lease: int = 0) -> None:
        self.spool = path / "usage"
        self._name = path / "replica"
        # A row for each tenant, so that saving one change does not write the other ten thousand.
        self._config = path / "config.sqlite"
        self._confirmed = path / "confirmed"
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.spool.mkdir(mode=0o700, exist_ok=True)
            self._lock = (path / "lock").open("w")
        except OSError as error:
            raise SettingError(f"SALTERN_GATEWAY_STATE names {path}, which cannot be written: {error}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise SettingError(
                f"Another gateway is using {path}. Give each process its own SALTERN_GATEWAY_STATE."
            ) from None
        try:
            self._keep_lease(path / "lease", lease)
        except OSError as error:
            self._lock.close()
            raise SettingError(f"SALTERN_GATEWAY_STATE names {path}, which cannot be written: {error}") from None

    def _keep_lease(self, file: Path, lease: int) -> None:
        """The portal may have retired the replica when its lease ended, so another must not revive its config."""
        saved = file.read_bytes() if file.exists() else b"0"
        if saved != b"%d" % lease:
            if saved != b"0":
                self.discard()
            write_durably(file, b"%d" % lease)

    def replica_name(self) -> str:
        if not self._name.exists():
            host = re.sub(r"[^A-Za-z0-9._-]", "", socket.gethostname())[:60] or "gateway"
            write_durably(self._name, f"{host}-{secrets.token_hex(4)}".encode())
        return self._name.read_text().strip()

    def load(self) -> tuple[Config, float] | None:
        """The saved config and when the portal last confirmed it. A damaged one counts as none."""
        if not self._config.exists():
            return None
        try:
            with closing(sqlite3.connect(self._config)) as saved:

                def parts(kind: str) -> list[bytes]:
                    return [body for (body,) in saved.execute("SELECT body FROM part WHERE kind = ?", [kind])]

                config = replace(
                    msgspec.json.decode(parts("head")[0], type=Config),
                    tenants=[msgspec.json.decode(body, type=Tenant) for body in parts("tenant")],
                    servers=[msgspec.json.decode(body, type=Server) for body in parts("server")],
                )
            return config, self._confirmed.stat().st_mtime
        except (OSError, sqlite3.Error, msgspec.DecodeError, IndexError):
            self.discard()
            return None

    def save(self, config: Config) -> None:
        """Store a whole config, or changes to the stored one, in one transaction that is on disk when this returns."""
        encode = msgspec.json.encode
        rows = [
            ("head", "", encode(Config(config.version, lifetime=config.lifetime))),
            *(("tenant", tenant.slug, encode(tenant)) for tenant in config.tenants),
            *(("server", server.name, encode(server)) for server in config.servers),
        ]
        removed = [
            *(("tenant", slug) for slug in config.removed_tenants),
            *(("server", name) for name in config.removed_servers),
        ]
        try:
            with closing(sqlite3.connect(self._config)) as saved, saved:
                saved.execute("PRAGMA synchronous = EXTRA")
                if config.since is None:
                    # Only a whole config makes the table, so changes cannot be saved onto a file that was lost.
                    saved.execute("CREATE TABLE IF NOT EXISTS part (kind, name, body, PRIMARY KEY (kind, name))")
                    saved.execute("DELETE FROM part")
                saved.executemany("DELETE FROM part WHERE kind = ? AND name = ?", removed)
                saved.executemany("INSERT OR REPLACE INTO part VALUES (?, ?, ?)", rows)
        except sqlite3.Error as error:
            raise OSError(str(error)) from None

    def confirm(self, moment: float) -> None:
        """Kept as the time of an empty file, which is cheap to set at every poll and cannot be half written."""
        if not self._confirmed.exists():
            self._confirmed.touch()
        os.utime(self._confirmed, (moment, moment))

    def discard(self) -> None:
        for path in (self._confirmed, self._config, self._config.with_suffix(".sqlite-journal")):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.close()
