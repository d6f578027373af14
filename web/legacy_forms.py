"""How a page ran an action before there were operations. Kept for programs of earlier releases."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from web.forms import REASON_LENGTH, add_errors


class ReasonField(forms.CharField):
    def __init__(self, **options: Any) -> None:
        options.setdefault("help_text", "Kept in the change record.")
        super().__init__(max_length=REASON_LENGTH, widget=forms.Textarea(attrs={"rows": 2}), **options)


class ReasonForm(forms.Form):
    reason = ReasonField()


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
    """Show `form`; once it is valid, call `perform` with its fields and go to `then`, or to `then(result)`."""
    status = 400 if form.is_bound else 200
    if form.is_valid():
        try:
            result = perform(**form.cleaned_data)
        except ValidationError as error:
            add_errors(form, error)
            status = getattr(error, "status", 400)
        else:
            if done:
                messages.success(request, done)
            target = then(result) if callable(then) else then
            return target if isinstance(target, HttpResponse) else redirect(target)
    if isinstance(then, str):
        context.setdefault("back", then)
    return render(request, template, {"form": form, **context}, status=status)


def show_once(request: HttpRequest, secret: str, *, title: str, back: str, **context: Any) -> HttpResponse:
    response = render(request, "web/secret.html", {"secret": secret, "title": title, "back": back, **context})
    response["Cache-Control"] = "no-store"
    return response
