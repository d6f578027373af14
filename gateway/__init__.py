"""The enforcing proxy: its own process, with neither Django nor a database."""
