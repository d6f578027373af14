"""Reads, scoped to the viewer."""
