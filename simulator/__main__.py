"""The command line: `python -m simulator`."""

import asyncio
import os
import re
import signal
from typing import Any, get_args

import click
import msgspec

from simulator.engine import Model, Task
from simulator.faults import CachedTokens, Caching, ExternalCache, Faults, Leak, Outage, Routing, Stall
from simulator.server import Simulator, default_models
from simulator.serving import listen

_SECONDS = click.FloatRange(min=0)
_POSITIVE = click.IntRange(min=1)


class _Settings(click.ParamType):
    """The fields of a fault as words of NAME=VALUE, such as 'engines=0,2 shape=streamed'. '' takes the defaults."""

    name = "'NAME=VALUE ...'"

    def __init__(self, kind: type[msgspec.Struct]) -> None:
        self.kind = kind

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> msgspec.Struct:
        pairs = (word.partition("=") for word in value.split())
        given = {name: text.split(",") if name in ("engines", "models", "routes") else text for name, _, text in pairs}
        try:
            return msgspec.convert(given, self.kind, strict=False)
        except msgspec.ValidationError as error:
            self.fail(f"{error}. It takes {', '.join(self.kind.__struct_fields__)}.", param, ctx)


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
@click.option("--ranks", type=_POSITIVE, help="Data-parallel engines in each worker.")
@click.option("--workers", type=_POSITIVE, help="Workers behind a router.")
@click.option("--routing", type=click.Choice(get_args(Routing)), help="How the router chooses a worker.")
@click.option("--forward-rank", is_flag=True, help="The router passes X-data-parallel-rank on.")
@click.option("--route-metrics", is_flag=True, help="Any worker may answer /metrics, not only the first.")
@click.option(
    "--leak",
    "leaks",
    multiple=True,
    type=_Settings(Leak),
    help="Lose the salt: engines, models, routes, shape, over_tokens.",
)
@click.option(
    "--outage", "outages", multiple=True, type=_Settings(Outage), help="Hang or fail: as --leak, with status and share."
)
@click.option(
    "--external-cache",
    type=_Settings(ExternalCache),
    help="Add a cache tier: chunk_tokens, salted, fill_delay, shared, counted, engines.",
)
@click.option("--unresponsive", is_flag=True, help="Answer no request, not even /health.")
@click.option("--no-tool-parser", is_flag=True, help="Refuse tools as vLLM does without --enable-auto-tool-choice.")
@click.option("--block-size", type=_POSITIVE, help="Tokens in a block of the prefix cache.")
@click.option("--cache-blocks", type=_POSITIVE, help="Blocks that each engine's cache holds.")
@click.option(
    "--model",
    "models",
    multiple=True,
    type=(str, click.Choice(get_args(Task))),
    metavar="NAME generate|embed",
    help="Serve these models instead of the default three.",
)
@click.option("--max-model-len", type=_POSITIVE, help="The context length of every model.")
@click.option("--max-embed-len", type=_POSITIVE, help="Embed inputs up to this length, in chunks of the context.")
@click.option("--text-only", is_flag=True, help="Refuse images.")
@click.option("--salt-ignored-on", multiple=True, metavar="PATH", help="Use the unsalted cache on this route.")
@click.option("--uncounted-shared-cache", is_flag=True, help="Add a cache that ignores salts and shows in no counter.")
@click.option("--caching", type=click.Choice(get_args(Caching)), help="Only 'off' is reported in /metrics.")
@click.option("--hide-cache-config", is_flag=True, help="Leave the cache settings out of /metrics.")
@click.option("--cached-tokens", type=click.Choice(get_args(CachedTokens)), help="When usage reports them.")
@click.option("--echo-salt", is_flag=True, help="Quote the request body in errors.")
@click.option("--fail-mid-stream", is_flag=True, help="Fail after the first token.")
@click.option("--fail-with-status", type=click.IntRange(400, 599), help="Fail every inference request.")
@click.option("--prefill-delay", type=_SECONDS, help="Seconds for each uncached prompt token.")
@click.option("--timing-noise", type=_SECONDS, help="Add up to this many seconds before the first token.")
@click.option("--seed", type=int, help="Seed of the timing noise, the routing and the outages.")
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
    models = _take_models(given)
    given |= {name: list(given.get(name, ())) for name in ("leaks", "outages")}
    given["metrics_worker"] = None if given.pop("route_metrics", False) else 0
    try:
        faults = Faults(salt_ignored_on=set(salt_ignored_on), missing_routes=set(missing_route), **given)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    asyncio.run(_serve(Simulator(key=os.environ.get("SALTERN_SIMULATOR_KEY"), faults=faults, models=models), port))


def _take_models(options: dict[str, Any]) -> list[Model]:
    """Build the models, and remove the options that describe them."""
    models = [Model(name, task, 8192) for name, task in options.pop("models", ())] or default_models()
    max_len, max_embed_len = options.pop("max_model_len", None), options.pop("max_embed_len", None)
    blocks, text_only = options.pop("cache_blocks", None), options.pop("text_only", False)
    for model in models:
        model.max_len = max_len or model.max_len
        model.max_embed_len, model.takes_images = max_embed_len, not text_only
        model.cache.capacity = blocks or model.cache.capacity
    return models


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
