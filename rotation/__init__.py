"""Salts in Vault, their schedules and rotations, notices, and recovery from a restored database."""
