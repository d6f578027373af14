"""How times, statuses and values look. These are built in: no template loads them."""

import re
import uuid
from datetime import datetime
from decimal import Decimal
from typing import Any

from django import template
from django.conf import settings
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.text import capfirst

from web import idempotency, money
from web.times import restamp, stamp

register = template.Library()
register.filter(restamp)

_WORDS_BY_TONE = {
    "good": "live completed passed active confirmed current signed applied done intact open healthy delivered",
    "busy": "provisioning verifying stored published running rolling-out queued",
    "warn": "pending waiting suspended degraded inconclusive stale lagging expiring in-grace simulated incomplete",
    "bad": "failed failing rejected stalled overdue diverged broken vacant emergency unreachable blocked firing",
}
_TONES = {word: tone for tone, words in _WORDS_BY_TONE.items() for word in words.split()}
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


@register.simple_tag
def badge(word: object, tone: str = "") -> str:
    """A status as a word and a colour. `tone` is good, busy, warn, bad or plain; known words need none."""
    text = str(word).replace("_", " ")
    tone = tone or _TONES.get(text.lower().replace(" ", "-"), "plain")
    return format_html('<span class="badge {}">{}</span>', tone, capfirst(text))


@register.filter
def when(moment: datetime | None) -> str:
    return _time(moment, stamp(moment)) if moment else "—"


@register.filter
def ago(moment: datetime | None) -> str:
    """'5 min ago' or 'in 3 d', with the exact time as its title."""
    if moment is None:
        return "—"
    seconds = (timezone.now() - moment).total_seconds()
    if abs(seconds) < 2:
        return _time(moment, "just now")
    return _time(moment, f"{span(seconds)} ago" if seconds > 0 else f"in {span(-seconds)}")


@register.filter
def after(moment: datetime, start: datetime) -> str:
    """'5 s later', with the exact time as its title. Nothing within the same second."""
    seconds = (moment - start).total_seconds()
    return _time(moment, f"{span(seconds)} later") if seconds >= 1 else ""


@register.filter
def span(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{round(seconds / size)} {unit}"
    return f"{seconds:.0f} s"


@register.filter
def plain(value: Any) -> str:
    """Any stored value as a person would write it."""
    if value is None or value in ("", [], (), {}):
        return "—"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, Decimal):
        return f"{value.normalize():,f}"
    if isinstance(value, list | tuple):
        return ", ".join(plain(item) for item in value)
    if isinstance(value, dict):
        return "; ".join(f"{words(name)}: {plain(item)}" for name, item in value.items())
    return str(value)


@register.filter
def amount(value: Decimal | str | None) -> str:
    return "—" if value is None or value == "" else money.amount(Decimal(value))


@register.filter
def price(value: Decimal | str | None) -> str:
    return "—" if value is None or value == "" else money.price(Decimal(value))


@register.filter
def value_of(value: Any, field: str) -> str:
    """Like `plain`, but in the currency where the field holds money. Records keep amounts as text."""
    if money.shown_currency() and money.is_amount(field) and re.fullmatch(r"\d+(\.\d+)?", str(value)):
        return price(value)
    return plain(value)


@register.filter
def words(name: str) -> str:
    return str(name).replace("one_off", "one-off").replace("_", " ").replace(".", " ")


@register.simple_tag(takes_context=True)
def link(context: Any, route: str, label: str, *args: Any, exact: bool = False) -> str:
    """A navigation link that is marked while its page, or one below it, is open."""
    url, path = reverse(route, args=args), context["request"].path
    current = path == url if exact else path.startswith(url)
    return format_html('<a href="{}" aria-current="{}">{}</a>', url, "page" if current else "false", label)


@register.simple_tag(takes_context=True)
def slot(context: Any, name: str) -> str:
    """Include what higher apps add to this place on a page. `settings.PAGE_SLOTS` lists their templates."""
    parts = (context.template.engine.get_template(part).render(context) for part in settings.PAGE_SLOTS[name])
    return format_html_join("", "{}", zip(parts))


@register.simple_tag(takes_context=True)
def live(context: Any, moving: object, seconds: int = 1) -> str:
    """Attributes for the one element of a page that fetches itself again for as long as `moving` holds."""
    if not moving:
        return format_html('id="{}"', "live")
    attributes = (
        'id="live" data-live hx-get="{}" hx-trigger="every {}s" hx-select="#live" hx-swap="outerHTML" hx-disinherit="*"'
    )
    return format_html(attributes, context["request"].get_full_path(), seconds)


@register.simple_tag
def idempotency_key() -> str:
    """Put it in every form that posts to an operation, so that sending the form twice acts once."""
    return format_html('<input type="hidden" name="{}" value="{}">', idempotency.FIELD, uuid.uuid4().hex)


def _time(moment: datetime, text: str) -> str:
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), stamp(moment), text)
