"""Requests and tokens per minute, concurrency and budget, shared between replicas through Redis."""
