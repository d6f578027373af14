import click

from portal.cli import manage


@click.command()
@click.argument("email")
@click.option("--reason", default="", help="Needed if there is a security owner already. Kept in the change record.")
@click.pass_context
def command(context: click.Context, email: str, reason: str) -> None:
    """Make EMAIL a security owner, who can then give others their roles."""
    context.invoke(manage.command, arguments=("first_admin", f"--reason={reason}", "--", email))
