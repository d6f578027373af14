import click

from portal.cli import manage


@click.command()
@click.argument("email")
@click.option("--reason", required=True, help="Kept in the change record.")
@click.pass_context
def command(context: click.Context, email: str, reason: str) -> None:
    """Print a link that signs EMAIL in while the provider is down.

    It works once, within ten minutes, and gives a session of one hour. Making it and using it are both recorded.
    """
    context.invoke(manage.command, arguments=("recover", f"--reason={reason}", "--", email))
