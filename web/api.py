"""What the REST API's routes have in common: strict input, and one shape of error."""

import json
from collections.abc import Mapping
from typing import Any

from django import forms
from django.core import exceptions as django_errors
from django.http import Http404
from rest_framework import exceptions, negotiation, parsers, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from web.forms import REASON_LENGTH, REASON_READERS

MAX_BYTES = 1_000_000
UUID_PATTERN = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class TooLarge(exceptions.APIException):
    status_code = 413


class JsonParser(parsers.JSONParser):
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.max_bytes = max_bytes

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> Any:
        if int(parser_context["request"].META.get("CONTENT_LENGTH") or 0) > self.max_bytes:
            raise TooLarge(f"The body is over the limit of {self.max_bytes:,} bytes.")
        try:
            return super().parse(stream, media_type, parser_context)
        except RecursionError:
            raise exceptions.ParseError("The body is nested too deeply.") from None


class OneFormat(negotiation.DefaultContentNegotiation):
    """Each route has one format, so `Accept: text/csv` on an export is no reason to refuse it."""

    def select_renderer(self, request: Request, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type


class Input(serializers.Serializer):
    """A request body. A misspelt field is refused: ignoring it would quietly leave a default in force.

    A page checks each field alone, so a rule across fields belongs in the action.
    """

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown := [name for name in data if name not in self.fields]):
            problem = f"Unknown field. The fields are: {', '.join(self.fields)}."
            raise exceptions.ValidationError({ascii(name[:80])[1:-1]: [problem] for name in unknown[:10]})
        return super().to_internal_value(data)

    @classmethod
    def read(cls, request: Request) -> dict[str, Any]:
        return cls.validated(request.data)

    @classmethod
    def read_query(cls, request: Request) -> dict[str, Any]:
        """An empty or doubled option is refused: a `dry_run` that was taken for absent would make the change."""
        given = request.query_params.lists()
        return cls.validated({name: values[0] if len(values) == 1 else values for name, values in given})

    @classmethod
    def validated(cls, data: Any) -> dict[str, Any]:
        serializer = cls(data=data)
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)


class Named(serializers.SlugRelatedField):
    """One of `queryset`, by its slug or name. A page lists them all, unless it is to be `typed`."""

    def __init__(self, slug_field: str, queryset: Any, unknown: str, typed: bool = False, **options: Any) -> None:
        style = {"required": options.get("required", True), "error_messages": {"invalid_choice": unknown}}
        style["widget"] = forms.TextInput if typed else forms.Select
        options |= {"style": style | options.get("style", {}), "error_messages": {"does_not_exist": unknown}}
        super().__init__(slug_field, queryset=queryset, **options)

    def to_internal_value(self, data: Any) -> Any:
        # DRF hands the value to the database unchecked, where a NUL would be a server error.
        return super().to_internal_value(serializers.SlugField(max_length=50).run_validation(data))


def reason_field(
    help_text: str = "Kept in the change record.", optional: bool = False, readers: str = REASON_READERS, **options: Any
) -> Any:
    """Every reason says who will read it, so that nobody names one tenant to another by accident."""
    help_text = f"{help_text} {readers}"
    options |= {"required": not optional, "allow_blank": optional, "style": {"widget": forms.Textarea({"rows": 2})}}
    return serializers.CharField(max_length=REASON_LENGTH, help_text=help_text, **options)


class ReasonInput(Input):
    reason = reason_field()


def handle_error(error: Exception, context: dict[str, Any]) -> Response | None:
    """Bad input is `{field: [messages]}` with status 400. Every other refusal is `{"detail": message}`."""
    from rest_framework import views  # It loads this module's classes from the settings as it is imported.

    if isinstance(error, Http404):
        error = exceptions.NotFound("Not found, or you do not have access.")
    elif isinstance(error, django_errors.ValidationError):
        if status := getattr(error, "status", None):
            return Response({"detail": " ".join(error.messages)}, status=status)
        error = exceptions.ValidationError(serializers.as_serializer_error(error))
    if response := views.exception_handler(error, context):
        # A message can quote its input, and half of a surrogate pair cannot be sent as UTF-8.
        response.data = json.loads(json.dumps(response.data, ensure_ascii=False).encode(errors="replace"))
    return response
