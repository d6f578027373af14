"""The folder where a stack keeps its data, logs, ports and secrets between starts."""

import atexit
import fcntl
import json
import os
import random
import secrets
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from portal.stack import StackError

HOST = "127.0.0.1"
DEFAULT_STATE = Path(".saltern")
# Below the range of the kernel's ephemeral ports, so none takes a port while its service restarts.
PORT_RANGE = range(20000, 32000)
MAX_RESERVED_PORTS = 64

_reserved: deque[socket.socket] = deque()


@atexit.register
def _release_ports() -> None:
    while _reserved:
        _reserved.pop().close()


def write_private(path: Path, text: str, *, mode: int = 0o600) -> None:
    """Replace the file in one step. It is never half written, and never more open than `mode`."""
    draft = path.with_name(f".{path.name}.new")
    with open(draft, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def port_is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    for port in random.SystemRandom().sample(PORT_RANGE, 1000):
        if port_is_free(port) and _reserve(port):
            return port
    raise StackError(f"No port is free on {HOST} between {PORT_RANGE.start} and {PORT_RANGE.stop}.")


def _reserve(port: int) -> bool:
    """Hold the UDP port of the same number, so that no other stack chooses it before its server has started."""
    token = socket.socket(type=socket.SOCK_DGRAM)
    try:
        token.bind((HOST, port))
    except OSError:
        token.close()
        return False
    _reserved.append(token)
    if len(_reserved) > MAX_RESERVED_PORTS:
        _reserved.popleft().close()
    return True


class JsonFile:
    """A JSON object in a private file, written through on every change."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()

    def read(self) -> dict[str, Any]:
        try:
            entries = json.loads(self._path.read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            entries = None
        if not isinstance(entries, dict):
            raise StackError(f"{self._path} is damaged. Restore it from a backup, or start afresh with a new --state.")
        return entries

    def write(self, name: str, value: Any) -> None:
        with self._lock:
            write_private(self._path, json.dumps({**self.read(), name: value}, indent=2))

    def remember(self, name: str, make: Callable[[], Any]) -> Any:
        with self._lock:
            if name not in self.read():
                self.write(name, make())
            return self.read()[name]


class State:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.ready_file = self.path / "ready.json"
        self.secrets = JsonFile(self.path / "secrets.json")
        self.moved_ports: list[str] = []
        self._ports = JsonFile(self.path / "ports.json")
        self._claimed: dict[str, int] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and hold it against a second start. The kernel frees the lock however this process ends."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self.path / "lock").open("a+")
        except OSError as error:
            raise StackError(
                f"Cannot use {self.path} as the state folder: {error.strerror}. Choose another with --state."
            ) from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                raise StackError(
                    f"Saltern is already running on {self.path} (process {lock.read()}). "
                    "Stop it first, or give this one its own --state and --port."
                ) from None
            if os.fstat(lock.fileno()).st_uid != os.geteuid():
                raise StackError(f"{self.path} holds another user's stack. Start it as that user, or use --state.")
            lock.truncate(0)
            lock.write(str(os.getpid()))
            lock.flush()
            yield

    def folder(self, *names: str) -> Path:
        path = self.path
        for name in names:
            path /= name
            path.mkdir(mode=0o700, exist_ok=True)
        return path

    def password(self, name: str) -> str:
        return self.secrets.remember(name, lambda: secrets.token_hex(32))

    def claim_port(self, name: str, port: int) -> None:
        """Take exactly this port, or say why not."""
        try:
            socket.create_server((HOST, port)).close()
        except PermissionError:
            raise StackError(f"Only root may listen on port {port}. Choose one above 1023 with --port.") from None
        except OSError:
            raise StackError(
                f"Port {port} is already in use. Stop what uses it, or choose another with --port."
            ) from None
        self._claimed[name] = port

    def port(self, name: str, *, preferred: int | None = None) -> int:
        """The previous port if it is still free. Otherwise another, and the name is added to `moved_ports`."""
        if name in self._claimed:
            return self._claimed[name]
        known = self._ports.read()
        port = known.pop(name, None)
        taken = {*known.values(), *self._claimed.values()}
        if port is None or port in taken or not port_is_free(port):
            if port is not None:
                self.moved_ports.append(name)
            port = preferred
            while port is None or port in taken or not port_is_free(port):
                port = free_port()
            self._ports.write(name, port)
        self._claimed[name] = port
        return port
