"""Makes a LiteLLM proxy a replica. See docs/gateway.md for its settings and for what it cannot guarantee."""
