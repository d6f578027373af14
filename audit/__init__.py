"""Change records and their hash chain."""
