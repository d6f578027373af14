"""Decides whether a tenant may be served."""
