"""What `saltern plan`, `apply` and `export` share: the way to the portal. It needs none of the server's settings."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import click

from gateway.direct import FetchError, TimedOut, Untrusted, direct_session, fetch
from gateway.environment import setting
from portal import transport
from portal.register_file import reading
from portal.register_file.printing import printable

CONNECT_SECONDS = 10
#: An apply starts again for up to ten minutes while urgent changes pre-empt it.
REPLY_SECONDS = 660
MAX_REPLY_BYTES = 100 * 2**20


def portal_options(command: Callable[..., Any]) -> Callable[..., Any]:
    url = click.option("--portal", metavar="URL", help="By default SALTERN_PORTAL_URL.")
    pem = click.Path(exists=True, dir_okay=False)
    ca = click.option("--ca", type=pem, help="Certificates to trust, as PEM. By default SALTERN_PORTAL_CA.")
    return url(ca(command))


@dataclass(frozen=True)
class Portal:
    url: str
    ca_file: str

    @classmethod
    def at(cls, url: str | None, ca_file: str | None) -> "Portal":
        url = (url or setting("PORTAL_URL", "")).strip().rstrip("/").removesuffix("/api/v1")
        if not re.fullmatch(r"https?://[^@?#\s]+", url):
            raise click.UsageError("Set --portal or SALTERN_PORTAL_URL to a URL such as https://saltern.example.org.")
        if weaknesses := transport.weaknesses({"PORTAL_URL": url}):
            raise click.UsageError(f"The token would be sent in the clear. {weaknesses[0]}")
        return cls(url, ca_file or setting("PORTAL_CA", ""))

    def call(self, route: str, *, expect: str, body: bytes | None = None, **query: str) -> dict[str, Any]:
        """The reply, which has the field `expect`. With a `body` it is a POST."""
        token = setting("API_TOKEN").strip()
        if not (token.isascii() and token.isprintable()):
            raise click.UsageError("SALTERN_API_TOKEN does not hold an API token.")
        unsure = (
            " It may have been applied all the same: `saltern plan` tells." if body and "dry_run" not in query else ""
        )
        try:
            with direct_session(self.ca_file) as session:
                reply = fetch(
                    session,
                    "POST" if body else "GET",
                    f"{self.url}/api/v1/{route}",
                    params=query,
                    data=body,
                    headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
                    timeout=REPLY_SECONDS,
                    connect_timeout=CONNECT_SECONDS,
                    max_bytes=MAX_REPLY_BYTES,
                )
        except Untrusted:
            raise click.ClickException(
                f"The certificate of {self.url} is not trusted. Name its CA with --ca."
            ) from None
        except FetchError as error:
            what = "did not answer in time" if isinstance(error, TimedOut) else "cannot be reached, or hung up"
            raise click.ClickException(f"{self.url} {what}.{unsure}") from None
        try:
            found = dict(json.loads(reply.body))
        except (ValueError, TypeError, RecursionError):
            found = {}
        if reply.status in (200, 400) and expect in found:
            return found
        if found and reply.status != 404:
            reason = found.get("detail") or json.dumps(found, ensure_ascii=False)
            raise click.ClickException(printable(f"The portal answered {reply.status}: {str(reason)[:1000]}"))
        advice = f"A proxy may have given up.{unsure}" if reply.status >= 500 else "Is that the portal's base URL?"
        raise click.ClickException(f"{self.url} answered {reply.status}. {advice}")

    def send(self, file: IO[bytes], fields: dict[str, str], **query: str) -> dict[str, Any]:
        """The portal's report on a file, with `fields` in place of its own. Errors in it end the command."""
        name = getattr(file, "name", "<stdin>")
        try:
            root = reading.read(file.read(reading.MAX_BYTES + 1))
        except reading.FileError as error:
            raise _refusal([f"{name}:{error.line}: {error}"]) from None
        body = json.dumps(root.plain() | fields, separators=(",", ":")).encode()
        if len(body) > reading.MAX_BYTES:
            raise _refusal([f"{name}:1: As JSON, the file is over {reading.MAX_BYTES // 2**20} MB. Split it."])
        report = self.call("register/apply/", expect="errors", body=body, **query)
        errors = []
        for fault in report["errors"]:
            field = next((f"{part}: " for part in reversed(fault["path"]) if isinstance(part, str)), "")
            line = 0 if field[:-2] in fields and len(fault["path"]) == 1 else root.line_of(fault["path"])
            errors.append((line, f"{f'{name}:{line}: ' if line else ''}{field}{fault['message']}"))
        if errors:
            # An error in an anchor's value comes back for each entry that uses it.
            raise _refusal([text for _, text in sorted(set(errors))])
        return report


def _refusal(errors: list[str]) -> click.ClickException:
    for error in errors:
        click.echo(printable(error), err=True)
    return click.ClickException("Nothing was changed.")
