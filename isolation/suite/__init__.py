"""Carries a run out. Start at `runner`, which calls `routes`, `gateways` and `tenants`, each within a `session`."""
