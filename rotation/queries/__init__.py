"""Reads. Whatever a page or the API shows is scoped to the viewer here."""
