from pathlib import Path
from urllib.parse import urlsplit

import click

from portal.stack.local import DEFAULT_PORT, LocalStack, StackPlan
from portal.stack.state import DEFAULT_STATE, State

MAX_GATEWAYS = 16
MAX_ENGINES = 64


def base_url(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    if url is None:
        return None
    try:
        parts = urlsplit(url)
        valid = parts.scheme in {"http", "https"} and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment:
        raise click.BadParameter("give the server's address, such as http://127.0.0.1:8000")
    if "@" in parts.netloc:
        raise click.BadParameter("leave credentials out of the address, and give the API key with --upstream-key")
    # OpenAI clients are given the address with /v1, so that is the one people have at hand.
    return parts.geturl().rstrip("/").removesuffix("/v1")


@click.command()
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEFAULT_STATE,
    show_default=True,
    help="Where data and logs are kept.",
)
@click.option("--port", type=click.IntRange(1, 65535), default=DEFAULT_PORT, show_default=True, help="The portal's.")
@click.option("--gateways", type=click.IntRange(1, MAX_GATEWAYS), default=1, show_default=True, help="Replicas to run.")
@click.option("--upstream", metavar="URL", callback=base_url, help="A vLLM server to use instead of the simulated one.")
@click.option(
    "--upstream-key",
    metavar="KEY",
    envvar="SALTERN_UPSTREAM_KEY",
    help="Its API key. SALTERN_UPSTREAM_KEY keeps it out of the process list.",
)
@click.option(
    "--upstream-engines",
    type=click.IntRange(1, MAX_ENGINES),
    help="The most engines that it may hide, by default 8. With fewer the isolation checks end sooner.",
)
@click.option("--no-examples", is_flag=True, help="Do not load the example tenants.")
@click.option("--few-examples", is_flag=True, help="Load only the first three, with one simulated server.")
def command(
    state: Path,
    port: int,
    gateways: int,
    upstream: str | None,
    upstream_key: str | None,
    no_examples: bool,
    few_examples: bool = False,
    upstream_engines: int | None = None,
) -> None:
    """Run the whole stack on this machine until interrupted."""
    if upstream_key and not upstream:
        raise click.UsageError("--upstream-key needs --upstream, the address of the server that takes the key.")
    if upstream_engines and not upstream:
        raise click.UsageError("--upstream-engines needs --upstream. The stack's own simulator is one engine.")
    plan = StackPlan(
        port=port,
        gateways=gateways,
        upstream=upstream,
        upstream_key=upstream_key or "",
        examples=not (upstream or no_examples),
        few_examples=few_examples,
        upstream_engines=upstream_engines,
    )
    LocalStack(State(state), plan).run()
