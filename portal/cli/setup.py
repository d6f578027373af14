import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import click

from gateway.environment import setting
from gateway.settings import Address
from gateway.vault import VaultAccess
from portal.cli import migrate
from portal.install import InstallError, certificates, vault
from portal.install.keyring import Keyring
from rotation.vault_policies import MountError, Mounts

MAX_PEM_BYTES = 100_000
HOST = r"[A-Za-z0-9][A-Za-z0-9.-]*"

folder_option = click.option(
    "--folder", type=click.Path(path_type=Path), required=True, help="Holds a folder of secrets for each service."
)


def host_name(context: click.Context, option: click.Parameter, text: str) -> str:
    if not re.fullmatch(HOST, text):
        raise click.BadParameter("give a host name or an IPv4 address alone, such as saltern.example.org")
    return text


def address(context: click.Context, option: click.Parameter, text: str) -> Address:
    if not (match := re.fullmatch(rf"({HOST}):([0-9]{{1,5}})", text)):
        raise click.BadParameter(f"{text!r} is not host:port")
    return Address(match[1], int(match[2]))


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except vault.FAULTS as error:
        raise click.ClickException(f"Vault could not be set up ({type(error).__name__}). See its log.") from None
    except (MountError, OSError) as error:
        raise click.ClickException(str(error)) from None


@click.group()
def command() -> None:
    """Set up the installation of docker-compose.yml, which runs these itself."""


@command.command()
@folder_option
@click.option("--host", required=True, callback=host_name, help="The name that people and tenants call.")
@click.option("--postgres", required=True, callback=address, metavar="HOST:PORT")
@click.option("--broker", required=True, callback=address, metavar="HOST:PORT")
@click.option("--limits", required=True, callback=address, metavar="HOST:PORT")
@click.option("--vault", required=True, callback=address, metavar="HOST:PORT")
def secrets(folder: Path, host: str, **servers: Address) -> None:
    """Make this installation's passwords and certificates, and give each service its own."""
    with plain_errors():
        Keyring(folder).distribute(host=host, **servers)
    click.echo("Each service has its passwords and certificates.")


@command.command()
@folder_option
@click.pass_context
def stores(context: click.Context, folder: Path) -> None:
    """Initialise and unseal Vault, apply its policies, migrate the database, and issue the services' tokens."""
    setting("VAULT_URL")
    with plain_errors():
        keyring = Keyring(folder)
        vault.set_up(keyring, VaultAccess.from_environment(), Mounts.from_environment())
        context.invoke(migrate.command)
        from portal.install import tokens

        tokens.distribute(keyring)
    click.echo("Vault and the database are ready.")


@command.command()
@click.option("--ready-file", type=click.Path(dir_okay=False, path_type=Path), help="Touched while Vault is unsealed.")
def unseal(ready_file: Path | None) -> None:
    """Unseal Vault with SALTERN_VAULT_UNSEAL_KEY whenever it is sealed, until stopped."""

    def say(message: str) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        click.echo(json.dumps({"time": now, "level": "warning", "message": message}), err=True)

    setting("VAULT_URL")
    vault.keep_unsealed(VaultAccess.from_environment(), setting("VAULT_UNSEAL_KEY"), ready_file=ready_file, say=say)


@command.command()
@folder_option
def certificate(folder: Path) -> None:
    """Serve the certificate chain and key that are given, as PEM, on standard input."""
    with plain_errors():
        pem = certificates.accept(sys.stdin.buffer.read(MAX_PEM_BYTES))
        keyring = Keyring(folder)
        if not keyring.authority_file.exists():
            raise InstallError("This installation has not been set up yet. Run `docker compose up` first.")
        keyring.kept.write("edge", pem)
        keyring.install_edge_certificate(pem)
    click.echo("Stored. It is served after `docker compose restart edge`.")
