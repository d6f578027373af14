"""Makes a LiteLLM proxy a replica. See docs/litellm.md for its two settings and for what it cannot guarantee."""
