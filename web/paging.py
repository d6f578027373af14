"""Pages of a long list. Nothing counts the rows, so a page costs the same however long the list is."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.core.exceptions import ValidationError
from django.db import DataError
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from rest_framework.exceptions import NotFound
from rest_framework.pagination import CursorPagination
from rest_framework.response import Response

M = TypeVar("M", bound=Model)

PAGE_SIZE = 50


@dataclass(frozen=True)
class Page(Generic[M]):
    rows: list[M]
    number: int
    has_next: bool


def page_number(request: HttpRequest) -> int:
    asked = request.GET.get("page", "")
    return max(int(asked), 1) if asked.isdecimal() and len(asked) < 8 else 1


def page_of(rows: QuerySet[M], request: HttpRequest, size: int = PAGE_SIZE) -> Page[M]:
    """The page that `?page=` asks for, or the first."""
    number = page_number(request)
    found = list(rows[(number - 1) * size : number * size + 1])
    return Page(found[:size], number, len(found) > size)


class ApiPages(CursorPagination):
    """Lists as `{results, next}`, in the order that the queryset already has."""

    page_size = 100
    page_size_query_param = "page_size"
    max_page_size = 1000
    # A cursor counts through rows that tie on the sorted column. DRF stops counting at 1,000, and then loops.
    offset_cutoff = 10_000_000

    def paginate_queryset(self, queryset: Any, request: Any, view: Any = None) -> Any:
        try:
            return super().paginate_queryset(queryset, request, view)
        except (ValueError, OverflowError, ValidationError, DataError):
            raise NotFound("The cursor is invalid. Start again without one.") from None

    def get_ordering(self, request: Any, queryset: QuerySet[Any], view: Any) -> tuple[str, ...]:
        return tuple(map(str, queryset.query.order_by or queryset.model._meta.ordering or ["pk"]))

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.get_next_link()})

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        link = {"type": "string", "format": "uri", "nullable": True}
        return {"type": "object", "required": ["results", "next"], "properties": {"results": schema, "next": link}}
