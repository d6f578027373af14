"""Tells people what needs them, by e-mail and webhook, from an outbox that survives any outage."""
