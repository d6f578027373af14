"""Which routes take access away. They have threads of their own and no rate limit."""

from typing import Any


def is_urgent(view: Any, method: str) -> bool:
    """`view` is what a URL resolves to: an operation's page, or a DRF view with an operation among its methods."""
    if hasattr(view, "cls"):
        view = getattr(view.cls, getattr(view, "actions", {}).get(method.lower(), method.lower()), None)
    return getattr(view, "urgent", False)
