import os
import socket
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import click
import msgspec

from isolation.probes import reach
from isolation.probes.client import Client, Unanswered
from isolation.probes.findings import Finding, Outcome, verdict

KEY, TOKEN = "SALTERN_CHECK_KEY", "SALTERN_API_TOKEN"
#: 2 is click's, for a mistake in the command line.
EXIT_STATUSES = {Outcome.PASSED: 0, Outcome.FAILED: 1, Outcome.INCONCLUSIVE: 3}
NOT_UPLOADED = 4


def _base_urls(context: click.Context, option: click.Parameter, given: tuple[str, ...] | str | None) -> Any:
    if isinstance(given, tuple):
        return [_base_urls(context, option, url) for url in given]
    if given is None:
        return None
    try:
        parts = urlsplit(given)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or set(given) & set("@?# "):
        raise click.BadParameter("give a base URL such as https://llm.example.org, without a password or a query.")
    return given.rstrip("/").removesuffix("/v1")


def _secret(variable: str, purpose: str) -> str:
    secret = os.environ.get(variable, "").strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise click.UsageError(f"Set {variable} to {purpose}.")
    return secret


@click.command()
@click.option("--gateway", "gateways", required=True, multiple=True, callback=_base_urls, metavar="URL")
@click.option("--server", "servers", multiple=True, callback=_base_urls, metavar="URL", help="Must be unreachable.")
@click.option("--portal", callback=_base_urls, metavar="URL", help="Adds every route that the servers list.")
@click.option("--upload", is_flag=True, help="Keep the result in the portal.")
@click.option("--ca", type=click.Path(exists=True, dir_okay=False), help="Certificates to trust, as PEM.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(
    gateways: list[str], servers: list[str], portal: str | None, upload: bool, ca: str | None, as_json: bool
) -> None:
    """Check, from where tenants are, that gateways deny vLLM's other routes and that no server answers directly.

    SALTERN_CHECK_KEY holds any tenant's key and, with --portal, SALTERN_API_TOKEN an API token. No route that could
    act is called. The exit status is 0 if it passed, 1 if it failed, 3 if inconclusive, and 4 if it passed but the
    upload did not.
    """
    if upload and not portal:
        raise click.UsageError("--upload needs --portal.")
    key = _secret(KEY, "a tenant's key: denials count only if an allowed route works")
    token = _secret(TOKEN, "an API token of an operator or a security owner") if portal else ""
    with closing(Client(ca_file=ca or "")) as client:
        try:
            listed = _call(client, "GET", f"{portal}/api/v1/checks/paths/", token)["paths"] if portal else []
        except Unanswered as error:
            click.echo(f"Nothing was checked. {error}", err=True)
            raise SystemExit(EXIT_STATUSES[Outcome.INCONCLUSIVE]) from None
        findings = _check(client, gateways, servers, key, reach.paths_to_deny(f"ANY {path}" for path in listed))
        outcome = verdict(finding.outcome for _, finding in findings)
        results = [_as_json(url, finding) for url, finding in findings]
        click.echo(
            msgspec.json.encode({"status": outcome, "results": results}) if as_json else _text(findings, outcome)
        )
        status = EXIT_STATUSES[outcome]
        if upload:
            try:
                body = {"host": socket.gethostname(), "results": results}
                run = _call(client, "POST", f"{portal}/api/v1/checks/uploads/", token, body)
                click.echo(f"Uploaded: {portal}/isolation/runs/{run['id']}/", err=True)
            except Unanswered as error:
                click.echo(f"The result was not uploaded. {error}", err=True)
                status = status or NOT_UPLOADED
    raise SystemExit(status)


def _check(
    client: Client, gateways: list[str], servers: list[str], key: str, paths: list[str]
) -> list[tuple[str, Finding]]:
    found = [(url, reach.denied_routes(reach.try_paths(client, url, key, paths), paths)) for url in gateways]
    network_works = any(finding.outcome != Outcome.INCONCLUSIVE for _, finding in found)
    return found + [(url, reach.direct_access(client, url, network_works=network_works)) for url in servers]


def _call(client: Client, method: str, url: str, token: str, body: Any = None) -> dict[str, Any]:
    try:
        reply = client.request(method, url, secret=token, body=body)
    except Unanswered:
        raise Unanswered("The portal cannot be reached, or its certificate is not trusted.") from None
    if reply.status in (401, 403):
        raise Unanswered(f"The portal refused {TOKEN} ({reply.status}). Use an operator's or a security owner's.")
    if reply.status in (200, 201) and reply.body.startswith((b'{"paths"', b'{"id"')):
        return msgspec.json.decode(reply.body)
    raise Unanswered(f"The portal answered {reply.status}. Is --portal its base URL?")


def _as_json(url: str, finding: Finding) -> dict[str, Any]:
    named = {name: getattr(finding, name) for name in ("check", "outcome", "summary", "next_step")}
    return named | {"url": url, "answers": finding.evidence["answers"]}


def _text(findings: list[tuple[str, Finding]], outcome: Outcome) -> str:
    lines = []
    for url, finding in findings:
        lines += [f"{finding.outcome.upper()}  {finding.check.replace('_', ' ')}  {url}", f"  {finding.summary}"]
        if finding.outcome != Outcome.PASSED:
            lines += [f"    {answer}" for answer in finding.evidence["answers"][:10]] + [f"  {finding.next_step}"]
    return "\n".join([*lines, f"Result: {outcome}."])
