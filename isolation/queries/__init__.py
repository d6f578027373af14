"""Reads. Those that take a viewer are all that pages and the API use."""
