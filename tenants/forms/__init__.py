"""Forms give fields their types and words. The rules are in the actions."""
