import click

from portal import transport


@click.command()
def command() -> None:
    """Run one gateway replica."""
    from gateway.main import main

    transport.refuse(transport.gateway_weaknesses())
    main()
