"""Change records and their hash chain."""

from forwarding import forward

forward(__name__)
