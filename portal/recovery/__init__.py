"""Notices a restored database, and reconciles it with what Vault and the gateways remember."""
