import click


@click.command()
def command() -> None:
    """Create the database's tables, or bring them up to date."""
    import django
    from django.core.management import call_command
    from django.db import OperationalError

    django.setup()
    try:
        call_command("migrate", interactive=False, skip_checks=True)
    except OperationalError as error:
        raise click.ClickException(f"Cannot migrate the database at SALTERN_DATABASE_URL: {error}") from None
