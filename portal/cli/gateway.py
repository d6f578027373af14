import click


@click.command()
def command() -> None:
    """Run one gateway replica."""
    from gateway.main import main

    main()
