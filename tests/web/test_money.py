from decimal import Decimal

import pytest

from audit.models import ChangeRecord
from tenants.actions.requests import change_tenant
from web import money


@pytest.mark.parametrize(
    ("currency", "amount", "price"),
    [("", "1,250.50", "0.015"), ("EUR", "€1,250.50", "€0.015"), ("SEK", "1,250.50\xa0SEK", "0.015\xa0SEK")],
)
def test_amounts_and_prices_name_the_currency(settings, currency, amount, price):
    settings.CURRENCY = currency
    assert money.amount(Decimal("1250.5")) == money.price(Decimal("1250.500000")) == amount
    assert money.price(Decimal("0.015000")) == price


def test_pages_forms_records_and_statements_name_the_currency(cast, settings):
    settings.CURRENCY = "EUR"
    tenant = cast.tenant(budget=Decimal(2000))
    change_tenant(tenant, actor=cast.operator, reason="Less", budget=Decimal(1500))
    operator, api = cast.browser(cast.operator), cast.api(cast.operator)

    assert "€1,500.00" in operator.get("/tenants/alpha/").text
    assert "Monthly budget (EUR)" in operator.get("/tenants/alpha/change/").text
    assert "€2,000.00" in operator.get(ChangeRecord.objects.get(action="tenant.changed").get_absolute_url()).text
    assert api.get("/api/v1/statement/").json()["currency"] == api.get("/api/v1/me/").json()["currency"] == "EUR"
    assert b",amount,currency" in b"".join(api.get("/api/v1/statement/csv/").streaming_content)
