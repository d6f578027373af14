import re
from pathlib import Path

import click
from hvac.exceptions import Forbidden

from gateway.environment import setting
from gateway.vault import VaultAccess
from portal import transport
from portal.install.vault import FAULTS, client_for
from portal.stack.state import write_private
from rotation import vault_policies


def _release(context: click.Context, option: click.Parameter, text: str | None) -> vault_policies.Release | None:
    if text is not None and not re.fullmatch(r"[a-z0-9-]{1,63}/[a-z0-9.-]{1,53}", text):
        raise click.BadParameter("give the namespace and the name of the Helm release, such as saltern/saltern")
    return vault_policies.Release(*text.split("/")) if text else None


@click.command()
@click.option(
    "--kubernetes",
    "release",
    callback=_release,
    metavar="NAMESPACE/RELEASE",
    help="In place of AppRoles, let the service accounts of this Helm release log in.",
)
@click.option("--apply", is_flag=True, help="Make the changes at SALTERN_VAULT_URL, with SALTERN_VAULT_ADMIN_TOKEN.")
@click.option(
    "--credentials",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="With --apply, also write a role_id and a new secret_id for each role into DIR/ROLE/.",
)
def command(apply: bool, credentials: Path | None, release: vault_policies.Release | None = None) -> None:
    """Print the mounts, policies and roles that Saltern needs, as a script for Vault's administrator."""
    access, mounts = VaultAccess.from_environment(), vault_policies.Mounts.from_environment()
    if credentials and release:
        raise click.UsageError("Service accounts need no --credentials.")
    if not apply:
        if credentials:
            raise click.UsageError("--credentials needs --apply.")
        click.echo(vault_policies.script(mounts, access.namespace, release), nl=False)
        return
    transport.refuse(transport.weaknesses({"VAULT_URL": setting("VAULT_URL")}))
    admin = client_for(access, setting("VAULT_ADMIN_TOKEN"))
    try:
        vault_policies.apply(admin, mounts, release)
        if not release and vault_policies.can_lock_out(admin, mounts):
            click.echo(
                f"Warning: the lockout stays on for {mounts.approle}/, so a few logins with an old secret id can lock "
                "a role out. To avoid that, give Saltern a mount of its own in SALTERN_VAULT_APPROLE_MOUNT.",
                err=True,
            )
        if credentials:
            for role in vault_policies.ROLES:
                (folder := credentials / role).mkdir(mode=0o700, parents=True, exist_ok=True)
                for name, value in vault_policies.issue_credentials(admin, role, mounts).items():
                    write_private(folder / name, value)
    except Forbidden:
        raise click.ClickException(
            "Vault refused SALTERN_VAULT_ADMIN_TOKEN. It must be able to write mounts, auth methods and policies."
        ) from None
    except FAULTS as error:
        raise click.ClickException(
            f"Vault at {access.url} could not be changed ({type(error).__name__}). Check that it is unsealed, and "
            "SALTERN_VAULT_CA and SALTERN_VAULT_NAMESPACE. It is safe to run this again."
        ) from None
    except (vault_policies.MountError, OSError) as error:
        raise click.ClickException(str(error)) from None
    kind = "Kubernetes roles" if release else "AppRoles"
    click.echo(f"Vault has the {kind} {', '.join(map(vault_policies.role_name, vault_policies.ROLES))}.")
