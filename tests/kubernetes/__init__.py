"""The Helm chart, sources and Vault's login, on one real API server."""
