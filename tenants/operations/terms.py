"""A tenant's terms as the fields of a form or an API body."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.contrib.postgres.fields import ArrayField
from rest_framework import serializers

from tenants.actions.drafting import can_arrange_sharing
from tenants.models import CacheScope, Isolation, Person, Sensitivity, ServedModel, SharingGroup, Tenant
from tenants.queries.register import models_for
from tenants.terms import LIMITS, TERMS, Terms
from web.forms import checkboxes

ISOLATIONS = [(Isolation.SHARED, "Shared server, with a secret salt"), (Isolation.DEDICATED, "Dedicated server")]


def _texts(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(max_length=300), max_length=200, **options)


def _from_column(name: str) -> serializers.Field:
    column: Any = Tenant._meta.get_field(name)
    if isinstance(column, ArrayField):
        return _texts(required=False)
    field_class, options = serializers.ModelSerializer().build_standard_field(name, column)
    if column.null:
        options["style"] = {"widget": forms.NumberInput({"placeholder": TERMS[name].empty})}
    return field_class(**options)


class LimitFields(serializers.Serializer):
    """A term takes its words from `Terms` and, unless a class declares its field, its type from its column."""

    terms: Iterable[str] = LIMITS

    def get_fields(self) -> dict[str, serializers.Field]:
        declared, fields = super().get_fields(), {}
        for name in self.terms:
            field = fields[name] = declared.get(name) or _from_column(name)
            field.label, field.help_text = TERMS[name].label, field.help_text or TERMS[name].help or None
        return fields | declared


class TermsFields(LimitFields):
    terms = TERMS

    owner = serializers.EmailField(max_length=254)
    members = _texts(required=False)
    models = _texts(help_text="Public names. Write name@server where several servers offer a name.")
    group = serializers.CharField(max_length=50, required=False, allow_blank=True)


def offer_choices(form: Any, viewer: Person, terms: Terms | None = None) -> None:
    """Fill a form of `TermsFields` with `terms`, and with the models and groups that the viewer may choose."""
    form.initial.update(terms.values() if terms else {"sensitivity": Sensitivity.INTERNAL})
    fields = form.fields
    models = {reference: reference for reference in (terms.models if terms else ())}
    models |= {
        model.reference: _label(model)
        for model in models_for(viewer)
        if model.is_available or model.reference in models
    }
    fields["models"] = checkboxes(fields["models"], models)
    fields["models"].help_text = TERMS["models"].help
    fields["isolation"].choices = ISOLATIONS
    if can_arrange_sharing(viewer):
        fields["group"].widget = forms.Select(choices=[("", "None"), *SharingGroup.objects.values_list("name", "name")])
    else:
        del fields["group"], fields["never_share"]
        if not (terms and terms.group):
            fields["cache_scope"].choices = [choice for choice in CacheScope.choices if choice[0] != CacheScope.GROUP]


def sections(form: forms.Form) -> dict[str, list[forms.BoundField]]:
    found: dict[str, list[forms.BoundField]] = {}
    for field in form:
        if field.name in TERMS:
            found.setdefault(TERMS[field.name].section, []).append(field)
    return found


def _label(model: ServedModel) -> str:
    server = model.server
    notes = ["dedicated"] * (server.isolation == Isolation.DEDICATED) + ["simulated"] * server.simulated
    notes += [] if model.is_available else [model.state]
    return f"{model.name} on {server.name}" + (f" ({', '.join(notes)})" if notes else "")
