"""What the pages and API routes that only read are built from. Those that write are in `web.operations`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar

from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe
from rest_framework import generics, viewsets

from web.api import UUID_PATTERN
from web.paging import Page


def page_view(template: str, permission: Callable[[Any], bool] | None = None) -> Callable[[Any], Any]:
    """Make a page of a function that gives the template's context. A refused person reads `permission`'s docstring."""

    def decorate(context_for: Callable[..., dict[str, Any]]) -> Callable[..., HttpResponse]:
        @require_safe
        @wraps(context_for)
        def view(request: Any, **url: Any) -> HttpResponse:
            if permission and not permission(request.user):
                raise PermissionDenied(permission.__doc__)
            context = context_for(request, **url)
            if isinstance(page := context.get("page"), Page) and page.number > 1 and not page.rows:
                return render(request, "web/past_the_end.html")  # The list's own empty state would be untrue.
            return render(request, template, context)

        return view

    return decorate


class ScopedToViewer(generics.GenericAPIView):
    request: Any
    #: `query(user)`, for the rows that the caller may see. `queryset` then only tells the schema their model.
    visible_to: ClassVar[Any] = None

    def get_queryset(self) -> Any:
        query = type(self).visible_to
        return query(self.request.user) if query else super().get_queryset()


class ResourceViewSet(ScopedToViewer, viewsets.ReadOnlyModelViewSet):
    lookup_value_regex = UUID_PATTERN
    #: Where one row is shown with more than a list shows.
    detail_serializer_class: ClassVar[Any] = None

    def get_serializer_class(self) -> Any:
        return (self.action != "list" and self.detail_serializer_class) or super().get_serializer_class()
