import json
from typing import IO

import click

from portal.register_file.client import Portal, portal_options
from portal.register_file.printing import report_text

#: 1 is for an error, and 2 is click's, for a mistake in the command line.
CHANGES, DRIFT = 3, 4


@click.command()
@click.argument("file", type=click.File("rb"))
@portal_options
@click.option("--partial", is_flag=True, help="FILE holds a part of the register, so what it lacks is no drift.")
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
def command(file: IO[bytes], portal: str | None, ca: str | None, partial: bool, as_json: bool) -> None:
    """Show what applying FILE would change at once, what would wait for whom, and drift.

    SALTERN_API_TOKEN holds a token of any staff role. The exit status is 0 if there is nothing to change, 1 for an
    error, 3 for changes, and 4 for drift: FILE undoes something that was done in the portal, or lacks a tenant or a
    schedule.
    """
    report = Portal.at(portal, ca).send(file, {}, dry_run="1")
    if partial:
        report["missing"] = []
    click.echo(json.dumps(report) if as_json else report_text(report))
    has_drifted = report["missing"] or any(change["drift"] for change in report["changes"])
    raise SystemExit(DRIFT if has_drifted else CHANGES if report["has_changes"] else 0)
