"""The certificate authorities that mail and webhooks trust."""

import ssl
from functools import lru_cache
from pathlib import Path

from django.conf import settings

from notices.errors import DeliveryError


def tls_context() -> ssl.SSLContext:
    """The system's authorities and the private one, since an internal mail relay is often used beside a public chat."""
    path = settings.NOTICES_CA
    try:
        return _context(path, Path(path).read_bytes() if path else b"")
    except OSError:
        raise DeliveryError(f"SALTERN_NOTICES_CA names {path}, which cannot be read as PEM certificates.") from None


@lru_cache(maxsize=1)
def _context(path: str, content: bytes) -> ssl.SSLContext:
    """Loading the system's authorities is slow, so it is done again only when the file's `content` changes."""
    context = ssl.create_default_context()
    if path:
        context.load_verify_locations(path)
    return context
