"""Finds the programs that the stack runs, and fetches pinned conda-forge builds of them the first time."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from gateway.environment import setting
from portal.stack import StackError

SERVICES = ("postgresql==18.6", "valkey-server==9.1.0", "vault==2.0.1", "prometheus==2.34.0")


@dataclass(frozen=True)
class Binaries:
    folders: Sequence[Path]

    def find(self, *names: str) -> str:
        """The first of the named programs that is installed."""
        path = os.pathsep.join(map(str, self.folders))
        for name in names:
            if program := shutil.which(name, path=path):
                return program
        raise StackError(
            f"There is no program named {' or '.join(names)} in {path}. Add its folder to SALTERN_BINARIES, "
            "or unset that and Saltern fetches its own build."
        )


def service_binaries() -> Binaries:
    if installed := setting("BINARIES", ""):
        folders = [Path(folder).expanduser().absolute() for folder in installed.split(os.pathsep) if folder]
        return Binaries([*folders, *(folder / "bin" for folder in folders)])
    return fetch(SERVICES)


def fetch(packages: Sequence[str]) -> Binaries:
    """Install the packages once for all checkouts and state folders. Of two starts at once, one waits."""
    cache = _cache_folder()
    prefix = cache / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    complete = prefix / ".complete"
    if not complete.exists():
        # Under root, PostgreSQL runs as another user, who must be able to read what is installed here.
        umask = os.umask(0o022)
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with prefix.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    _install(packages, prefix)
                    complete.touch()
        except OSError as error:
            raise StackError(
                f"Cannot write to {cache}: {error.strerror}. Set SALTERN_CACHE to a folder with 1 GB free."
            ) from None
        finally:
            os.umask(umask)
    return Binaries([prefix / "bin", prefix / "sbin"])


def _cache_folder() -> Path:
    if chosen := setting("CACHE", ""):
        return Path(chosen).expanduser().absolute()
    if os.geteuid() == 0:
        return Path("/var/cache/saltern")  # Root's home is closed to the user that PostgreSQL runs as.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saltern"


def _install(packages: Sequence[str], prefix: Path) -> None:
    import rattler  # Large, and needed on the first start only.

    channel = setting("CHANNEL", "conda-forge")
    names = ", ".join(package.replace("==", " ") for package in packages)

    async def solve_and_install() -> None:
        client = rattler.Client.default_client()
        records = await rattler.solve(
            [channel],
            packages,
            gateway=rattler.Gateway(cache_dir=prefix.parent / "index", client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        click.echo(f"Downloading {len(records)} packages ({megabytes:.0f} MB) into {prefix}", err=True)
        await rattler.install(
            records,
            prefix,
            cache_dir=prefix.parent / "packages",
            client=client,
            execute_link_scripts=False,
            # rattler draws its bars on a terminal only. A log gets a line for each package instead.
            reporter=None if sys.stderr.isatty() else _LineReporter(len(records)),  # type: ignore[arg-type]
        )

    click.echo(f"Fetching {names}. This happens once.", err=True)
    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())
        raise StackError(
            f"Could not download {names}: {cause}\nCheck the network and start again. Without access to conda-forge, "
            "set SALTERN_CHANNEL to a mirror, or SALTERN_BINARIES to the folders where these programs are installed."
        ) from None


class _LineReporter:
    """The part of rattler's InstallerReporter that tells when a package is in place."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._names: dict[int, str] = {}
        self._done = 0

    def on_link_start(self, operation: int, package_name: str) -> int:
        self._names[operation] = package_name
        return operation

    def on_link_complete(self, index: int) -> None:
        self._done += 1
        click.echo(f"  {self._done}/{self._total} {self._names[index]}", err=True)
