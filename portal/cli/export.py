import json

import click

from portal.register_file.client import Portal, portal_options
from portal.register_file.printing import as_yaml


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@portal_options
@click.option("--json", "as_json", is_flag=True, help="Write JSON, as a FILE named *.json gets anyway.")
def command(file: str, portal: str | None, ca: str | None, as_json: bool) -> None:
    """Write tenants, their schedules and prices to FILE, or print them. Applying the result changes nothing.

    A tenant with an open request has the terms that it asks for. SALTERN_API_TOKEN holds a token of any staff role.
    """
    source = Portal.at(portal, ca)
    document, schema_url = source.call("register/export/", expect="tenants"), f"{source.url}/api/v1/register/schema/"
    if as_json or file.lower().endswith(".json"):
        text = json.dumps({"$schema": schema_url, **document}, indent=2) + "\n"
    else:
        text = as_yaml(document, schema_url)
    try:
        with click.open_file(file, "wb", atomic=file != "-") as output:
            output.write(text.encode())
    except OSError as error:
        raise click.FileError(file, error.strerror) from None
