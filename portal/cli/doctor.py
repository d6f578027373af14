import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from gateway.environment import SettingError, setting
from gateway.vault import Vault, VaultAccess, VaultError
from portal.doctor import Finding
from portal.stack.environments import inherited, recall_settings
from portal.stack.state import DEFAULT_STATE, State
from rotation.vault_policies import ROLES, role_name


@click.command()
@click.option("--role", type=click.Choice(ROLES), help="The kind of process. Default: inferred from the settings.")
@click.option("--state", type=click.Path(path_type=Path), help="Examine the local stack that runs on this folder.")
def command(role: str | None, state: Path | None) -> None:
    """Try each dependency and permission of a process, and say how to fix what fails.

    Run it with the settings of the web process, of a worker and of a gateway in turn. Without settings, it examines
    all three of the local stack in ./.saltern. It changes nothing, and exits with 1 if anything failed.
    """
    if state is None and not setting("PORTAL_URL", "") and DEFAULT_STATE.exists():
        state = DEFAULT_STATE
    if state is not None:
        sys.exit(max(_examine_local(State(state), each) for each in ([role] if role else ROLES)))
    role = role or _inferred_role()
    click.echo(f"As the {role} process:")
    verdicts = []
    for finding in _findings(role):
        click.echo(finding)
        verdicts.append(finding.verdict)
    click.echo(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("ok", "warning", "failed")) + "\n")
    sys.exit("failed" in verdicts)


def _findings(role: str) -> Iterator[Finding]:
    try:
        if role == "gateway":
            from portal.doctor import gateway

            yield from gateway.examine()
        else:
            import django

            django.setup()
            from portal.doctor import portal

            yield from portal.examine(role)
    except SettingError as error:
        yield Finding("failed", "Settings", str(error), "Correct that and run this again. Nothing else was checked.")


def _inferred_role() -> str:
    """A portal process that holds the gateway's AppRole is treated as a worker, and so fails."""
    if setting("GATEWAY_TOKEN", ""):
        return "gateway"
    try:
        token = Vault(VaultAccess.from_environment()).call(lambda client: client.auth.token.lookup_self())
    except VaultError:
        return "worker" if setting("LIMITS_URL", "") else "web"
    return "web" if role_name("web") in token["data"]["policies"] else "worker"


def _examine_local(state: State, role: str) -> int:
    environment = inherited() | recall_settings(state, role)
    return abs(subprocess.call([sys.executable, "-m", "portal", "doctor", f"--role={role}"], env=environment))  # noqa: S603
