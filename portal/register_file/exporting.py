"""The register as a document that changes nothing when it is applied."""

from collections.abc import Mapping
from datetime import time
from decimal import Decimal
from typing import Any

from audit.actors import can_see_all, require
from portal.register_file.document import DEFAULT_RULE, DEFAULT_TERMS, PRICES
from rotation.queries.schedules import overrides
from tenants.imports.stored import stored
from tenants.models import Person, Tenant
from tenants.models.register import ENDED
from tenants.queries.register import models_for


def export_register(viewer: Person) -> dict[str, Any]:
    """A tenant with an open request has the terms that it asks for, since those in force would withdraw it."""
    require(viewer, can_see_all)
    rules = {schedule.name: schedule.rule for schedule in overrides().filter(tenant__isnull=False)}
    tenants = []
    for tenant in stored(Tenant.objects.exclude(status__in=ENDED)):
        terms = (tenant.waiting or tenant.terms).values()
        entry = {"slug": tenant.slug, **_written(terms, DEFAULT_TERMS | {"models": None})}
        if tenant.slug in rules:
            entry["schedule"] = _written(rules[tenant.slug], DEFAULT_RULE)
        tenants.append(entry)
    prices = [
        {"model": model.reference, **_written({name: getattr(model, name) for name in PRICES}, {})}
        for model in models_for(viewer)
    ]
    return {"tenants": tenants, "prices": prices}


def _written(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in values.items() if value != defaults.get(name)}


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return f"{value:.2f}" if value == round(value, 2) else f"{value.normalize():f}"
    return f"{value:%H:%M}" if isinstance(value, time) else value
