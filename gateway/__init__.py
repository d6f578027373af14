"""The enforcing proxy: its own process, with neither Django nor a database."""

from forwarding import forward

forward(__name__)
