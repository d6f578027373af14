"""Sends notices by e-mail and webhook, from an outbox in the database."""
