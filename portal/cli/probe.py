import time
import urllib.request
from pathlib import Path

import click

FRESH_SECONDS = 60


@click.command()
@click.argument("target")
def command(target: str) -> None:
    """Fail unless TARGET, a URL, answers 200, or TARGET, a --ready-file, was touched in the last minute.

    It is the health check of a container that has no curl.
    """
    try:
        if target.startswith(("http://", "https://")):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(target, timeout=5).close()
        elif (age := time.time() - Path(target).stat().st_mtime) > FRESH_SECONDS:
            raise click.ClickException(f"{target} was last touched {age:.0f} seconds ago.")
    except (OSError, ValueError) as error:
        raise click.ClickException(f"{target} is not ready: {error}") from None
