"""Amounts as people read them. The installation's currency only names them: nothing is ever converted."""

from decimal import Decimal

from django.conf import settings

_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£"}


def amount(value: Decimal) -> str:
    """A budget or a charge, to the cent."""
    return with_currency(f"{value:,.2f}")


def price(value: Decimal) -> str:
    """With every place that it has, and at least two."""
    return amount(value) if value == round(value, 2) else with_currency(f"{value.normalize():,f}")


def shown_currency() -> str:
    return settings.CURRENCY or settings.EXAMPLE_CURRENCY


def with_currency(number: str) -> str:
    if sign := _SIGNS.get(code := shown_currency()):
        return f"{sign}{number}"
    return f"{number}\N{NO-BREAK SPACE}{code}" if code else number


def is_amount(field: str) -> bool:
    """Whether a form's or a change record's field of this name holds money."""
    return field.rpartition("_")[2] in {"budget", "price", "cost"}
