"""Every write that checks, exceptions and reviews make."""
