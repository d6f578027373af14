from pathlib import Path

import click

from evidence import offline

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("pack", type=FILE)
@click.option(
    "--key",
    "keys",
    type=FILE,
    required=True,
    multiple=True,
    metavar="PEM",
    help="The installation's public key, obtained apart from the pack. Repeat it for keys from before a rotation.",
)
def command(pack: Path, keys: tuple[Path, ...]) -> None:
    """Check an evidence pack offline, and name every file that is not as it was signed."""
    try:
        outcome = offline.verify(pack, [offline.read_key(key) for key in keys])
    except offline.Refused as refusal:
        raise click.ClickException(str(refusal)) from None
    manifest = outcome.manifest
    click.echo(f"Pack     {manifest.id} from {manifest.portal}")
    click.echo(f"Covers   {f'the tenant {manifest.tenant}' if manifest.tenant else 'all tenants'}")
    click.echo(f"Period   {manifest.since} to {manifest.until}, {manifest.time_zone}")
    click.echo(f"Taken    {manifest.taken_at:%Y-%m-%d %H:%M %Z}")
    click.echo(f"Key      {outcome.key_fingerprint}")
    if outcome.problems:
        raise click.ClickException("\n  ".join(["The pack is not as it was signed.", *outcome.problems]))
    click.echo(f"All {len(manifest.files)} files are as they were signed. Gaps that the pack lists: {manifest.gaps}.")
