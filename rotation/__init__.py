"""Salts in Vault, with their schedules, rotations and emergencies."""

from forwarding import forward

forward(__name__)
