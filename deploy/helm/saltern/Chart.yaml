apiVersion: v2
name: saltern
description: Portal and gateways that keep tenants of a shared vLLM server out of each other's prefix cache
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"  # For the pause before a container is stopped.
