"""Every write to rotations and their schedules. Each action commits the change together with its record."""

from rotation.actions.requests import rotate

__all__ = ["rotate"]
