"""PostgreSQL on loopback, with passwords, as an unprivileged user when started by root."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from portal.stack.binaries import Binaries
from portal.stack.service import Service, is_alive
from portal.stack.state import HOST, State, write_private

DATABASE = "saltern"
OWNER = "saltern"
SUPERUSER = "postgres"


class Postgres(Service):
    stop_signal = signal.SIGINT  # On SIGTERM it would wait for every client to leave.

    def __init__(self, state: State, binaries: Binaries, *, durable: bool = True) -> None:
        super().__init__("postgres", state)
        self.port = state.port(self.name)
        self.url = self._url(OWNER, DATABASE)
        self.superuser_url = self._url(SUPERUSER, DATABASE)
        self._binaries = binaries
        self._durable = durable
        self._data = state.folder(self.name) / "data"
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    def prepare(self) -> None:
        if not self._data.exists():
            self._create_cluster()
        elif self._account and self._data.stat().st_uid != self._account.pw_uid:
            self._chown(self._data, *self._data.rglob("*"))  # Root has copied or restored the folder.
        # PostgreSQL would take the zombie of its killed predecessor for a running server.
        lock = self._data / "postmaster.pid"
        if lock.exists() and not any(is_alive(int(pid)) for pid in lock.read_text().split()[:1]):
            lock.unlink()

    def command(self) -> list[str]:
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "timezone": "UTC",
            "log_timezone": "UTC",
        }
        if not self._durable:
            settings |= {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        return [self._binaries.find("postgres"), "-D", self._reachable(self._data), *flags]

    def options(self) -> dict[str, Any]:
        options = super().options() | {"cwd": self._data}
        if self._account:
            options |= {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}
        return options

    def answers(self) -> bool:
        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def settle(self) -> None:
        """The portal owns its database and nothing more: a superuser could read files and run programs."""
        owner = sql.Identifier(OWNER)
        with self._connect() as connection:
            if not connection.execute("SELECT FROM pg_roles WHERE rolname = %s", [OWNER]).rowcount:
                # Hashed here, because a statement that fails is logged.
                digest = connection.pgconn.encrypt_password(self._password(OWNER).encode(), OWNER.encode())
                connection.execute(sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}").format(owner, digest.decode()))
            if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [DATABASE]).rowcount:
                connection.execute(sql.SQL("CREATE DATABASE {} OWNER {}").format(sql.Identifier(DATABASE), owner))

    def _create_cluster(self) -> None:
        """Built beside its final place and then renamed, so an interrupted first start leaves no half a cluster."""
        draft, password_file = self._data.with_name("draft"), self._data.with_name("password")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        write_private(password_file, self._password(SUPERUSER))
        self._chown(draft.parent, draft, password_file)
        command = [
            self._binaries.find("initdb"),
            f"--pgdata={self._reachable(draft)}",
            f"--username={SUPERUSER}",
            f"--pwfile=../{password_file.name}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            f"--locale={'en_US.UTF-8' if sys.platform == 'darwin' else 'C.UTF-8'}",
            "--no-instructions",
            *([] if self._durable else ["--no-sync"]),
        ]
        try:
            with self.open_log() as log:
                options: dict[str, Any] = self.options() | {"cwd": draft}
                subprocess.run(command, stdout=log, stderr=log, start_new_session=True, check=True, **options)  # noqa: S603
        except subprocess.CalledProcessError:
            raise self.failure("could not create its data folder") from None
        finally:
            password_file.unlink()
        draft.rename(self._data)

    def _reachable(self, folder: Path) -> str:
        """How PostgreSQL names the folder that it is started in.

        Under root, its user cannot traverse the parent folders, and should not. It is started inside the folder, and
        /proc/self/cwd leads back to that without passing the parents.
        """
        return "/proc/self/cwd" if self._account and sys.platform == "linux" else str(folder)

    def _chown(self, *paths: Path) -> None:
        if self._account:
            for path in paths:
                os.chown(path, self._account.pw_uid, self._account.pw_gid, follow_symlinks=False)

    def _connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self._url(SUPERUSER, "postgres"), autocommit=True, connect_timeout=5)

    def _password(self, user: str) -> str:
        return self.state.password(f"postgres.{user}")

    def _url(self, user: str, database: str) -> str:
        return f"postgresql://{user}:{self._password(user)}@{HOST}:{self.port}/{database}"
