"""Every write to the register. Each action checks its actor, and commits the change together with its record."""
