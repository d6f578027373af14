"""What the pages and API routes that only read are built from. Those that write are in `web.operations`."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ClassVar

from django.core.exceptions import PermissionDenied
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import generics, views, viewsets
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.settings import api_settings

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

        vars(view)["permission"] = permission  # For the menu.
        return view

    return decorate


def api_view(reply: Any, permission: Any = IsAuthenticated, parameters: Sequence[Any] = (), **attributes: Any) -> Any:
    """Make an API route of a function that gives what the serializer `reply` shows, or else a whole response.

    Its docstring describes the route. `attributes` go on the DRF view, such as an operation's method as `post`.
    """

    def decorate(read: Callable[..., Any]) -> Any:
        @extend_schema(responses=reply, parameters=parameters)
        def get(view: Any, request: Any, **url: Any) -> HttpResponseBase:
            if isinstance(found := read(request, **url), HttpResponseBase):
                return found
            return Response(reply(found, context={"request": request}).data)

        return _as_view(views.APIView, read, permission, get=get, **attributes)

    return decorate


def api_list(row: Any, permission: Any = IsAuthenticated, parameters: Sequence[Any] = (), **attributes: Any) -> Any:
    """`api_view` for a function that gives a queryset, which is paged and shown with the serializer `row`.

    With a `filterset_class`, also give an empty `queryset`, which tells the schema the model.
    """

    def decorate(read: Callable[..., Any]) -> Any:
        @extend_schema_view(get=extend_schema(parameters=parameters))
        class Rows(generics.ListAPIView):
            serializer_class = row
            filter_backends: Any = api_settings.DEFAULT_FILTER_BACKENDS if "filterset_class" in attributes else ()

            def get_queryset(self) -> Any:
                return read(self.request, **self.kwargs)

        return _as_view(Rows, read, permission, **attributes)

    return decorate


def _as_view(base: type, read: Callable[..., Any], permission: Any, **attributes: Any) -> Any:
    named = {"__module__": read.__module__, "__doc__": read.__doc__}
    view: Any = type(read.__name__, (base,), {**named, "permission_classes": [permission], **attributes})
    return view.as_view()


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
