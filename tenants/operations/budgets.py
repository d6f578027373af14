"""A page asks once more before it saves a budget that a tenant has already spent."""

from collections.abc import Sequence
from decimal import Decimal

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils.module_loading import import_string

from tenants.models import Tenant
from web.money import amount
from web.operations import MAX_AFFECTED_NAMED

FIELD = "stop_spent"


def confirm_budget(form: forms.Form, tenants: Sequence[Tenant], budget: Decimal | None) -> None:
    """Raises `ValidationError`, and adds a box to tick, if the budget would stop any of the tenants at once."""
    if budget is None or FIELD in form.data:
        return
    lowered = [each for each in tenants if each.is_approved and (each.budget is None or budget < each.budget)]
    spend = import_string(settings.SPEND_LOOKUP)([tenant.slug for tenant in lowered])
    stopped = [f"{slug} (spent {amount(spent)})" for slug, spent in spend.items() if spent >= budget]
    if stopped:
        more = len(stopped) - MAX_AFFECTED_NAMED
        named = ", ".join(stopped[:MAX_AFFECTED_NAMED]) + (f" and {more:,} more" if more > 0 else "")
        form.fields[FIELD] = forms.BooleanField(label="Save this budget anyway", required=False)
        raise ValidationError({FIELD: f"It stops the requests of {named} at once, until next month."})
