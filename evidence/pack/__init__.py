"""Builds a pack. `scope` says what it covers, `state`, `history` and `gaps` give its tables, and `archive` writes them.

Every row of a one-tenant pack passes through `discretion` on its way out.
"""
