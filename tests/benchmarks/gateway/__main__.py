import os
import resource
import tempfile
from pathlib import Path

import click

from tests.benchmarks.gateway import fair_share, neighbours, peers, speed
from tests.benchmarks.gateway.bench import proxies


def row(*cells):
    texts = [cell if isinstance(cell, str) else f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}" for cell in cells]
    click.echo(f"| {' | '.join(texts)} |")


def head(first, *others):
    row(first, *others)
    click.echo("|---|" + "--:|" * len(others))


@click.group()
@click.pass_context
def main(context):
    """Measure the gateway and print the tables of docs/benchmarks.md. Needs Linux, two cores and wrk."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    click.echo(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} at the start.\n")
    context.obj = Path(context.with_resource(tempfile.TemporaryDirectory()))


@main.command("throughput")
@click.pass_obj
def throughput_table(folder):
    """Small requests, beside LiteLLM, Portkey and vllm-router."""
    peers.install()
    with proxies(folder, peers.PEERS) as started:
        found = dict(zip(["Gateway", *peers.PEERS], speed.throughput(folder, started), strict=True))
    head("Proxy", "Requests a second", "Times LiteLLM's", "CPU µs a request", "Median ms, 1 connection")
    for name, (rate, cpu, latency) in found.items():
        row(name, rate, rate / found["LiteLLM"][0], cpu, latency)


@main.command("speed")
@click.pass_obj
def speed_table(folder):
    """Long prompts, streams and memory, beside LiteLLM."""
    with proxies(folder, ["LiteLLM"]) as (ours, peer):
        head("Measure", "Gateway", "LiteLLM", "Times better")
        for cells in speed.compare(folder, ours, peer):
            row(*cells)
        click.echo(f"\n{speed.hold_streams(ours)}")


@main.command()
@click.pass_obj
def soak(folder):
    """Memory over a million requests, which takes minutes."""
    with proxies(folder) as (ours,):
        click.echo(speed.soak(folder, ours, 1_000_000))


@main.command("fair-share")
@click.option("--url", help="A real vLLM, in place of the simulated server.")
@click.option("--key", default="", help="Its API key.")
@click.option("--capacity", type=int, help="By default 16 on the simulated server, and 2 on a real one.")
@click.option("--seconds", type=int, help="Of each flood. By default 20, and 35 on a real server.")
@click.pass_obj
def fair_share_table(folder, url, key, capacity, seconds):
    """A quiet tenant's time to the first token beside a flood, through two replicas."""
    head(
        "Quiet tenant", "Median ms", "p95 ms", "Times alone", "Samples", "Server busy", "Flood served", "Flood refused"
    )
    for cells in fair_share.measure(folder, url, key, capacity or (2 if url else 16), seconds or (35 if url else 20)):
        row(*cells)


@main.command("neighbours")
@click.pass_obj
def neighbours_table(folder):
    """A neighbour's latency and the replica's memory while one tenant misbehaves, under a cap on memory."""
    head("The other", "Median ms", "p99 ms", "Times alone", "Worst turn", "Revocation ms", "Peak MB", "Its replies")
    for cells in neighbours.measure(folder):
        row(*cells)


main()
