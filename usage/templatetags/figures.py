"""How measured figures look in a template, as they do in charts."""

from decimal import Decimal

from django import template

from web.charts import COUNT, SECONDS, SHARE
from web.money import with_currency

register = template.Library()


@register.filter
def count(value: float | None) -> str:
    """A missing reading reaches a filter as an empty string, and is no data too."""
    return COUNT(round(value) if isinstance(value, int | float) else None)


@register.filter
def counted(value: float | None, noun: str) -> str:
    """Prometheus extrapolates, so the noun agrees with the number as it is shown."""
    return f"{count(value)} {noun}{'' if count(value) == '1' else 's'}"


@register.filter
def share(value: float | None) -> str:
    return SHARE(value if isinstance(value, int | float) else None)


@register.filter
def seconds(value: float | None) -> str:
    return SECONDS(value if isinstance(value, int | float) else None)


@register.filter
def change_in_seconds(value: float) -> str:
    return (
        "no change" if abs(value) < 0.0005 else f"{SECONDS(round(abs(value), 3))} {'slower' if value > 0 else 'faster'}"
    )


@register.filter
def money(amount: Decimal) -> str:
    """Four places below one, or a day of light traffic would seem to be free."""
    if 0 < amount < Decimal("0.0001"):
        return f"<{with_currency('0.0001')}"
    return with_currency(f"{amount:.4f}" if 0 < amount < 1 else f"{amount:,.2f}")
