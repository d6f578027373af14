"""Every write to statements and packs."""
