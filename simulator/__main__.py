"""The command line: `python -m simulator`."""

import asyncio
import os
import re
import signal
from typing import Any, get_args

import click

from simulator.engine import Simulator
from simulator.faults import CachedTokens, Caching, Faults, Stall
from simulator.serving import listen

_SECONDS = click.FloatRange(min=0)


def _routes(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> set[str]:
    if not all(re.fullmatch(r"[A-Z]+ /\S*", value) for value in values):
        raise click.BadParameter("give a method and a path, such as 'POST /v1/novel'")
    return set(values)


def _fields(
    context: click.Context, option: click.Parameter, pairs: tuple[tuple[str, str], ...]
) -> dict[str, list[str]]:
    return {path: [name for other, name in pairs if other == path] for path, _ in pairs}


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="On loopback; 0 takes a free one.")
@click.option("--salt-ignored-on", multiple=True, metavar="PATH", help="Use the unsalted cache on this route.")
@click.option("--uncounted-shared-cache", is_flag=True, help="Add a cache that ignores salts and is in no count.")
@click.option("--caching", type=click.Choice(get_args(Caching)), help="Only 'off' is admitted in /metrics.")
@click.option("--hide-cache-config", is_flag=True, help="Leave the cache settings out of /metrics.")
@click.option("--cached-tokens", type=click.Choice(get_args(CachedTokens)), help="When usage reports them.")
@click.option("--echo-salt", is_flag=True, help="Quote the request body in errors.")
@click.option("--fail-mid-stream", is_flag=True, help="Fail after the first token.")
@click.option("--fail-with-status", type=click.IntRange(400, 599), help="Fail every inference request.")
@click.option("--prefill-delay", type=_SECONDS, help="Seconds for each uncached prompt token.")
@click.option("--timing-noise", type=_SECONDS, help="Add up to this many seconds before the first token.")
@click.option("--seed", type=int, help="Seed of the timing noise.")
@click.option("--token-delay", type=_SECONDS, help="Seconds between tokens.")
@click.option("--stall", type=click.Choice(get_args(Stall)), help="Hold every inference request at this point.")
@click.option("--reply-tokens", type=click.IntRange(min=1), help="Length of a text reply.")
@click.option("--vllm-version", "version", help="The version to report.")
@click.option("--missing-route", multiple=True, metavar="PATH", help="Neither serve nor list it.")
@click.option("--extra-route", "extra_routes", multiple=True, callback=_routes, help="List 'METHOD /path' too.")
@click.option(
    "--extra-field", "extra_fields", multiple=True, nargs=2, callback=_fields, metavar="PATH NAME", help="List it too."
)
def main(port: int, salt_ignored_on: tuple[str, ...], missing_route: tuple[str, ...], **options: Any) -> None:
    """Serve a simulated vLLM. If SALTERN_SIMULATOR_KEY is set, /v1 requires it as a bearer token."""
    given = {name: value for name, value in options.items() if value is not None}
    faults = Faults(salt_ignored_on=set(salt_ignored_on), missing_routes=set(missing_route), **given)
    asyncio.run(_serve(Simulator(key=os.environ.get("SALTERN_SIMULATOR_KEY"), faults=faults), port))


async def _serve(simulator: Simulator, port: int) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        runner = await listen(simulator, port)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on port {port} ({error.strerror}). Choose another --port.") from None
    click.echo(f"Simulated vLLM at {simulator.url}")
    await stop.wait()
    await runner.cleanup()


if __name__ == "__main__":
    main()
