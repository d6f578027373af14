"""A page's form, made from the serializer that declares an operation's input."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.forms.renderers import TemplatesSetting
from django.http import HttpRequest
from django.utils import timezone
from rest_framework import serializers

from web.money import is_amount, shown_currency

REASON_LENGTH = 1000
REASON_READERS = "Staff can read it, and so can the owner and members of any tenant that it concerns."
STAFF_READERS = "Only staff can read it."


class Renderer(TemplatesSetting):
    form_template_name = "web/_form.html"
    field_template_name = "web/_field.html"


class ListField(forms.CharField):
    """Values separated by commas, semicolons or lines."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list | tuple) else value

    def to_python(self, value: Any) -> Any:
        text = (value or "").replace(";", ",").replace("\n", ",")
        return [item.strip() for item in text.split(",") if item.strip()]


class LocalTimeField(forms.DateTimeField):
    """A date and time in the viewer's zone, which it names."""

    widget = forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M")

    def __init__(self, help_text: str = "", **options: Any) -> None:
        self.zone = timezone.get_current_timezone_name()
        super().__init__(help_text=f"{help_text} In {self.zone}.".lstrip(), **options)

    def to_python(self, value: Any) -> Any:
        try:
            return super().to_python(value)
        except ValidationError as error:
            if error.code == "ambiguous_timezone":
                problem = f"The clocks change then in {self.zone}. Choose an hour earlier or later."
                raise ValidationError(problem) from None
            raise


def form_for(serializer: type[serializers.Serializer], data: Any, **options: Any) -> forms.Form:
    """A form with the serializer's fields, and the reason last."""
    form = forms.Form(data, **options)
    for name, field in sorted(serializer().fields.items(), key=lambda item: item[0] == "reason"):
        form.fields[name] = _form_field(field)
        if shown_currency() and is_amount(name):
            form.fields[name].label = f"{field.label} ({shown_currency()})"
    return form


def checkboxes(field: forms.Field, choices: Any) -> forms.Field:
    """The field as a list to tick, for choices that depend on the request."""
    words: dict[str, Any] = {"label": field.label, "help_text": field.help_text}
    return forms.MultipleChoiceField(choices=choices, required=False, widget=forms.CheckboxSelectMultiple, **words)


def _form_field(field: Any) -> forms.Field:
    """The field's `style` holds arguments for the form field, such as its `widget`."""
    # A form sends every field, so one is optional only if it may be empty.
    may_be_empty = field.allow_null or getattr(field, "allow_blank", False) or getattr(field, "allow_empty", False)
    words = {"label": field.label, "help_text": field.help_text or "", "initial": field.initial}
    made = _form_field_class(field)(**{**words, "required": not may_be_empty, **field.style})
    if not isinstance(field, serializers.RelatedField):
        made.validators = [partial(_validate, field)]
    return made


def _form_field_class(field: Any) -> Callable[..., forms.Field]:
    match field:
        case serializers.ListField(child=serializers.ChoiceField(choices=choices)):
            return partial(forms.MultipleChoiceField, choices=choices, widget=forms.CheckboxSelectMultiple)
        case serializers.ListField():
            return ListField
        case serializers.ChoiceField():
            return partial(forms.ChoiceField, choices=field.choices)
        case serializers.SlugRelatedField():
            return partial(
                forms.ModelChoiceField, field.queryset, to_field_name=field.slug_field, empty_label="Choose one"
            )
        case serializers.BooleanField():
            return lambda **options: forms.BooleanField(**{**options, "required": False})
        case serializers.IntegerField():
            return partial(forms.IntegerField, min_value=field.min_value, max_value=field.max_value)
        case serializers.DecimalField():
            return partial(forms.DecimalField, min_value=field.min_value, decimal_places=field.decimal_places)
        case serializers.DateTimeField():
            return LocalTimeField
        case serializers.DateField():
            return partial(forms.DateField, widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
        case serializers.TimeField():
            return partial(forms.TimeField, widget=forms.TimeInput({"type": "time"}, "%H:%M"))
        case serializers.FileField():
            return partial(forms.FileField, allow_empty_file=field.allow_empty_file)
        case serializers.EmailField():
            return partial(forms.EmailField, max_length=field.max_length)
        case serializers.CharField():
            return partial(forms.CharField, max_length=field.max_length)
    raise TypeError(f"There is no form field for a {type(field).__name__}. Add one in {__name__}.")


def _validate(field: serializers.Field, value: Any) -> None:
    """The page refuses what the API refuses, in the same words."""
    try:
        field.run_validation(value)
    except serializers.ValidationError as error:
        by_item: Any = error.detail
        raise ValidationError(next(iter(by_item.values())) if isinstance(by_item, dict) else by_item) from None


def posted(request: HttpRequest) -> Any:
    """What to bind a form to: the fields of a POST, even an empty one, and nothing otherwise."""
    return request.POST if request.method == "POST" else None


def add_errors(form: forms.BaseForm, error: ValidationError) -> None:
    """Put what an action refused beside the fields that it names."""
    by_field = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
    for name, problems in by_field.items():
        shown = name in form.fields and not form.fields[name].widget.is_hidden
        for problem in problems:
            form.add_error(name if shown else None, problem)
