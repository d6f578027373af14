from pathlib import Path

import click
from hvac.exceptions import Forbidden

from gateway.environment import setting
from gateway.vault import VaultAccess
from portal import transport
from portal.install.vault import FAULTS, client_for
from portal.stack.state import write_private
from rotation import vault_policies


@click.command()
@click.option("--apply", is_flag=True, help="Make the changes at SALTERN_VAULT_URL, with SALTERN_VAULT_ADMIN_TOKEN.")
@click.option(
    "--credentials",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="With --apply, also write a role_id and a new secret_id for each role into DIR/ROLE/.",
)
def command(apply: bool, credentials: Path | None) -> None:
    """Print the mounts, policies and AppRoles that Saltern needs, as a script for Vault's administrator."""
    access, mounts = VaultAccess.from_environment(), vault_policies.Mounts.from_environment()
    if not apply:
        if credentials:
            raise click.UsageError("--credentials needs --apply.")
        click.echo(vault_policies.script(mounts, access.namespace), nl=False)
        return
    transport.refuse(transport.weaknesses({"VAULT_URL": setting("VAULT_URL")}))
    admin = client_for(access, setting("VAULT_ADMIN_TOKEN"))
    try:
        vault_policies.apply(admin, mounts)
        if vault_policies.can_lock_out(admin, mounts):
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
    click.echo(f"Vault has the AppRoles {', '.join(map(vault_policies.role_name, vault_policies.ROLES))}.")
