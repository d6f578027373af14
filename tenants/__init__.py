"""The register: people, servers and models, tenants and their keys."""
