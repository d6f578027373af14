"""What the Python processes of the local stack find in their environment. Each is given only its own credentials."""

import os
import re
from pathlib import Path

import portal
from portal.stack import StackError
from portal.stack.state import HOST, State

Settings = dict[str, str]

# What the stack decides itself. A caller's value, or the _FILE form that outranks it, may point at production.
_SET_BY_STACK = re.compile(
    r"(VAULT_|CELERY_|PG(HOST|PORT|USER|PASS|DATABASE|SERVICE|SSL|OPTIONS)|SALTERN_VAULT_(?!TIMEOUT)).*"
    r"|SALTERN_(MODE|SECRET_KEY|(DATABASE|BROKER|LIMITS|PORTAL|PROMETHEUS)_URL|(UPSTREAM|SIMULATOR)_KEY"
    r"|GATEWAY_(URLS?|METRICS_URL|TOKEN|LISTEN|INTERNAL|STATE|REPLICA))(_FILE)?"
)
_PORTAL_ONLY = re.compile(r"SALTERN_.*(SECRET|PASSWORD|OIDC|EMAIL|WEBHOOK).*")


def inherited(*, portal_process: bool = True) -> Settings:
    """The part of the caller's environment that passes through."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not _SET_BY_STACK.fullmatch(name) and (portal_process or not _PORTAL_ONLY.fullmatch(name))
    }
    no_proxy = ",".join(filter(None, [environment.get("no_proxy") or environment.get("NO_PROXY"), HOST]))
    source = str(Path(portal.__file__).parent.parent)
    return environment | {
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
        # This copy of the code, installed or not, rather than a `web` or `gateway` in the caller's folder.
        "PYTHONPATH": os.pathsep.join(filter(None, [source, environment.get("PYTHONPATH")])),
        "PYTHONSAFEPATH": "1",
        "PYTHONUNBUFFERED": "1",
    }


def prefixed(**settings: object) -> Settings:
    return {f"SALTERN_{name}": str(value) for name, value in settings.items()}


def keep_settings(state: State, role: str, settings: Settings) -> Settings:
    state.secrets.write(f"settings.{role}", settings)
    return settings


def recall_settings(state: State, role: str) -> Settings:
    """The settings of the running web process, worker or gateway, for a command that runs with them."""
    if not os.access(state.ready_file, os.R_OK):
        raise StackError(f"No stack of yours is running on {state.path}. Start one with `saltern up`.")
    return state.secrets.read()[f"settings.{role}"]
