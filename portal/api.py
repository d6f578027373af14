from typing import Any

from csp.constants import SELF, UNSAFE_INLINE
from csp.decorators import csp_replace
from django.urls import include, path
from django.views.decorators.cache import cache_page
from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView
from rest_framework import serializers, views
from rest_framework.response import Response

from portal.monitoring import HealthMetrics
from portal.overview import tenant_counts, waiting_for
from portal.search import SearchInput, search


class ItemSerializer(serializers.Serializer):
    kind = serializers.CharField()
    title = serializers.CharField()
    detail = serializers.CharField(allow_blank=True)
    since = serializers.DateTimeField(allow_null=True)
    next_action = serializers.CharField()
    url = serializers.CharField()
    urgent = serializers.BooleanField()


class OverviewSerializer(serializers.Serializer):
    waiting = ItemSerializer(many=True)
    tenants = serializers.DictField(child=serializers.IntegerField())


class Overview(views.APIView):
    """What waits for the caller, and how many tenants have each status."""

    @extend_schema(responses=OverviewSerializer)
    def get(self, request: Any) -> Response:
        found = {"waiting": waiting_for(request.user), "tenants": tenant_counts(request.user)}
        return Response(OverviewSerializer(found).data)


class SearchResultSerializer(serializers.Serializer):
    id = serializers.CharField(help_text="What its own route knows it by.")
    title = serializers.CharField()
    detail = serializers.CharField(allow_blank=True)
    state = serializers.CharField(allow_blank=True)
    url = serializers.CharField(help_text="Its page.")


class SearchSectionSerializer(serializers.Serializer):
    kind = serializers.CharField()
    results = SearchResultSerializer(many=True)
    has_more = serializers.BooleanField()


class FoundSerializer(serializers.Serializer):
    sections = SearchSectionSerializer(many=True)
    note = serializers.CharField(allow_blank=True)


class Search(views.APIView):
    """The best few tenants, people, models, servers, keys and changes of those that the caller may see."""

    @extend_schema(parameters=[SearchInput], responses=FoundSerializer)
    def get(self, request: Any) -> Response:
        text = SearchInput.validated(request.query_params)["q"]
        return Response(FoundSerializer(search(request.user, text)).data)


# Swagger UI styles its elements inline. Scripts stay restricted to the portal's own.
docs = csp_replace({"style-src": [SELF, UNSAFE_INLINE]})(SpectacularSwaggerSplitView.as_view(url_name="api:schema"))

app_name = "api"
urlpatterns = [
    path("schema/", cache_page(3600)(SpectacularJSONAPIView.as_view()), name="schema"),
    path("docs/", docs, name="docs"),
    path("overview/", Overview.as_view(), name="overview"),
    path("search/", Search.as_view(), name="search"),
    path("monitoring/metrics/", HealthMetrics.as_view(), name="health-metrics"),
    path("", include("tenants.api.urls")),
    path("", include("tenants.rollout.api")),
    path("", include("usage.api")),
    path("", include("rotation.api")),
    path("", include("notices.api")),
    path("", include("portal.recovery.api")),
    path("", include("portal.register_file.api")),
    path("", include("isolation.api")),
    path("", include("evidence.api")),
    path("", include("audit.api")),
]
