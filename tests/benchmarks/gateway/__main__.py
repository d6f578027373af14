import os
import resource
import tempfile
from pathlib import Path

import click

from tests.benchmarks.gateway import speed
from tests.benchmarks.gateway.bench import proxies

PARTS = ("speed", "soak")


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(parts):
    """Measure the gateway and print the tables of docs/benchmarks.md. Needs Linux, two cores and wrk.

    `soak` sends a million requests, which takes minutes by itself, so it runs only when named.
    """
    parts = parts or ("speed",)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    click.echo(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} at the start.\n")
    if "speed" in parts:
        with tempfile.TemporaryDirectory() as folder, proxies(Path(folder)) as (ours, peer):
            click.echo("| Measure | Gateway | LiteLLM | Times better | Target |\n|---|--:|--:|--:|---|")
            for name, *figures, target in speed.compare(Path(folder), ours, peer):
                verdict = "" if target is None else f"{target}: {'met' if figures[-1] >= target else 'MISSED'}"
                click.echo(f"| {name} | {' | '.join(map(figure, figures))} | {verdict} |")
            click.echo(f"\n{speed.hold_streams(ours)}")
    if "soak" in parts:
        with tempfile.TemporaryDirectory() as folder, proxies(Path(folder), with_peer=False) as (ours, _):
            click.echo(speed.soak(Path(folder), ours, 1_000_000))


main()
