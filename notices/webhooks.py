"""Posts a notice to a webhook, in a form that Slack and Teams take and that any receiver can authenticate."""

import asyncio
import hashlib
import hmac
import html
import ipaddress
import re
import time
from functools import lru_cache
from itertools import islice

import aiohttp
import msgspec
from django.conf import settings
from yarl import URL

from audit.vault import vault
from gateway.vault import VaultError, VaultMissingError
from notices.errors import DeliveryError
from notices.models import Delivery, Notice
from notices.tls import tls_context

ADDRESS_LENGTH = 2000
#: Teams refuses a card of more than 28 kB. Its button leads to the whole text.
CARD_LENGTH, CARD_LINES = 4000, 50


def address_problem(address: str) -> str:
    """Why nothing may be sent there, without quoting it."""
    if len(address) > ADDRESS_LENGTH or not address.isascii() or not address.isprintable() or " " in address:
        return f"must be at most {ADDRESS_LENGTH:,} ASCII characters, without spaces"
    try:
        url = URL(address)
        host = url.host
    except ValueError:
        return "has a malformed host or port"
    if url.scheme not in {"http", "https"} or not host:
        return "must start with https:// and a host"
    if url.user is not None or url.password is not None:
        return "must hold no user or password; the signature tells the receiver who is calling"
    try:
        numeric = ipaddress.ip_address(host)
    except ValueError:
        numeric = None
    if url.scheme == "http" and not (settings.LOCAL_MODE and numeric and numeric.is_loopback):
        return "must start with https://; plain http is for a loopback address in local mode"
    return "must not be link-local" if numeric and numeric.is_link_local else ""


def body_of(notice: Notice, *, card: bool = False) -> bytes:
    """Chat services show `text`. Escaping `<`, `>` and `&` keeps users' text from becoming a mention or a link."""
    text = f"{html.escape(notice.subject, quote=False)}\n{html.escape(notice.body, quote=False)}"
    details = {
        "id": notice.pk,
        "topic": notice.topic,
        "tenant": notice.tenant.slug if notice.tenant else None,
        "url": notice.link,
        "created_at": notice.created_at,
    }
    shown = {"text": f"{text}\n<{notice.link}>", "mrkdwn": False, "unfurl_links": False}
    return msgspec.json.encode({**shown, **(_card(notice) if card else {}), "saltern": details})


def takes_cards(address: str) -> bool:
    """A Teams workflow shows only Adaptive Cards. Its host differs by cloud and has changed, but its path has not."""
    return bool(re.search(r"/triggers/[^/]+/paths/invoke/?$", URL(address).path))


def _card(notice: Notice) -> dict[str, object]:
    """Text runs, because a `TextBlock` reads Markdown and would turn users' text into links."""

    def paragraph(text: str, **style: str) -> dict[str, object]:
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}

    lines = filter(str.strip, notice.body[:CARD_LENGTH].splitlines())
    content = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [paragraph(notice.subject, weight="Bolder"), *map(paragraph, islice(lines, CARD_LINES))],
        "actions": [{"type": "Action.OpenUrl", "title": "Open in Saltern", "url": notice.link}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": content}
    return {"type": "message", "attachments": [attachment]}


def signature(secret: str, timestamp: int, body: bytes) -> str:
    """The time is signed too, so a receiver can refuse a replayed call."""
    return "v1=" + hmac.new(secret.encode(), b"%d.%b" % (timestamp, body), hashlib.sha256).hexdigest()


@lru_cache(maxsize=20_000)
def target(path: str) -> tuple[str, str]:
    """The address and the secret. They never change, and caching them lets notices be sent while Vault is sealed."""
    return vault().read(path, "address"), vault().read(path, "secret")


def deliver(delivery: Delivery, path: str) -> None:
    address, _ = _readable_target(path)
    post(path, body_of(delivery.notice, card=takes_cards(address)), str(delivery.pk))


def _readable_target(path: str) -> tuple[str, str]:
    try:
        return target(path)
    except VaultError as error:
        gone = isinstance(error, VaultMissingError)
        raise DeliveryError(f"The webhook's address could not be read. {error}", final=gone) from None


def post(path: str, body: bytes, call_id: str) -> None:
    """One signed call to the webhook that Vault holds at `path`."""
    (address, secret), now = _readable_target(path), int(time.time())
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Saltern",
        "X-Saltern-Delivery": call_id,
        "X-Saltern-Timestamp": str(now),
        "X-Saltern-Signature": signature(secret, now, body),
    }
    # The client's own messages quote the address, so none of them is passed on.
    try:
        status = asyncio.run(_post(address, body, headers))
    except TimeoutError:
        raise DeliveryError(f"The receiver did not answer within {settings.WEBHOOK_TIMEOUT} seconds.") from None
    except aiohttp.ClientSSLError:
        raise DeliveryError("The receiver's certificate is not trusted. Set SALTERN_NOTICES_CA.") from None
    except (aiohttp.ClientError, OSError, ValueError):
        raise DeliveryError("The receiver cannot be reached.") from None
    if 300 <= status < 400:
        raise DeliveryError(f"The receiver answered with a redirect ({status}), which is never followed.", final=True)
    if status >= 400:
        raise DeliveryError(f"The receiver answered {status}.", final=status == 410)


async def _post(address: str, body: bytes, headers: dict[str, str]) -> int:
    timeout = aiohttp.ClientTimeout(total=settings.WEBHOOK_TIMEOUT)
    trust = tls_context()
    async with (
        aiohttp.ClientSession(timeout=timeout, proxy=settings.WEBHOOK_PROXY or None) as session,
        # Sent as given: some receivers sign their own query string.
        session.post(URL(address, encoded=True), data=body, headers=headers, allow_redirects=False, ssl=trust) as reply,
    ):
        return reply.status
