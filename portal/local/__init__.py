"""What the local stack puts into the register. It goes through the same actions as any other change."""
