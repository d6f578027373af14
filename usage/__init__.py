"""What tenants use: the ledger, and their series in Prometheus."""
