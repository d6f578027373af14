"""The register: people, servers and models, tenants and their keys."""

from forwarding import forward

forward(__name__)
