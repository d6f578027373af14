"""Form fields, and the one way in which a page runs an action."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.forms.renderers import TemplatesSetting
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

REASON_LENGTH = 1000


class Renderer(TemplatesSetting):
    form_template_name = "web/_form.html"
    field_template_name = "web/_field.html"


class ReasonField(forms.CharField):
    def __init__(self, **options: Any) -> None:
        options.setdefault("help_text", "Kept in the change record.")
        super().__init__(max_length=REASON_LENGTH, widget=forms.Textarea(attrs={"rows": 2}), **options)


class ReasonForm(forms.Form):
    reason = ReasonField()


class ListField(forms.CharField):
    """Values separated by commas, semicolons or lines."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list | tuple) else value

    def clean(self, value: Any) -> list[str]:
        text = super().clean(value).replace(";", ",").replace("\n", ",")
        return [item.strip() for item in text.split(",") if item.strip()]


def action_page(
    request: HttpRequest,
    form: forms.BaseForm,
    perform: Callable[..., Any],
    *,
    then: str | Callable[[Any], str | HttpResponse],
    done: str = "",
    template: str = "web/form.html",
    **context: Any,
) -> HttpResponse:
    """Show `form`; once it is valid, call `perform` with its fields as keywords and go to `then`.

    A callable `then` gets the action's result, and gives a URL or a response. What the action refuses appears beside
    the field it names. The default template takes `title`, `intro`, `submit`, `danger` and `back`.
    """
    status = 400 if form.is_bound else 200
    if form.is_valid():
        try:
            result = perform(**form.cleaned_data)
        except ValidationError as error:
            _attach(error, form)
            status = getattr(error, "status", 400)
        else:
            if done:
                messages.success(request, done)
            target = then(result) if callable(then) else then
            return target if isinstance(target, HttpResponse) else redirect(target)
    if isinstance(then, str):
        context.setdefault("back", then)
    return render(request, template, {"form": form, **context}, status=status)


def posted(request: HttpRequest) -> Any:
    """What to bind a form to: the fields of a POST, even an empty one, and nothing otherwise."""
    return request.POST if request.method == "POST" else None


def show_once(request: HttpRequest, secret: str, *, title: str, back: str, **context: Any) -> HttpResponse:
    """Answer a POST with a new secret. A redirect would need the secret kept somewhere in between."""
    response = render(request, "web/secret.html", {"secret": secret, "title": title, "back": back, **context})
    response["Cache-Control"] = "no-store"
    return response


def _attach(error: ValidationError, form: forms.BaseForm) -> None:
    by_field = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
    for name, problems in by_field.items():
        shown = name in form.fields and not form.fields[name].widget.is_hidden
        for problem in problems:
            form.add_error(name if shown else None, problem)
