import json
import os
from contextlib import suppress
from typing import IO

import click

from portal.register_file.client import Portal, portal_options
from portal.register_file.printing import report_text

_COMMIT_URLS = (
    "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/commit/{GITHUB_SHA}",
    "{CI_PROJECT_URL}/-/commit/{CI_COMMIT_SHA}",
)


def _commit_url() -> str | None:
    for pattern in _COMMIT_URLS:
        with suppress(KeyError):
            return pattern.format_map(os.environ)
    return None


@click.command()
@click.argument("file", type=click.File("rb"))
@portal_options
@click.option("--reason", help="For the change records and those who sign.")
@click.option("--source-url", default=_commit_url, metavar="URL", help="The commit. Known in GitHub and GitLab CI.")
@click.option("--previewed", metavar="DIGEST", help="Refuse unless the plan is still the one with this digest.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(
    file: IO[bytes],
    portal: str | None,
    ca: str | None,
    reason: str | None,
    source_url: str | None,
    previewed: str | None,
    as_json: bool,
) -> None:
    """Make tenants, their schedules and prices as FILE, in YAML or JSON, has them: all, or nothing.

    What widens access waits for people's signatures. SALTERN_API_TOKEN holds an operator's token, and to change a
    schedule its account must be a security owner too.
    """
    if previewed == "":
        raise click.BadParameter("it is empty. Give the digest that `saltern plan` printed.", param_hint="--previewed")
    fields = {name: value for name, value in {"reason": reason, "source_url": source_url}.items() if value is not None}
    report = Portal.at(portal, ca).send(file, fields, **{"previewed": previewed} if previewed else {})
    click.echo(json.dumps(report) if as_json else report_text(report))
