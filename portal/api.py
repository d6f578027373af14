from typing import Any

from csp.constants import SELF, UNSAFE_INLINE
from csp.decorators import csp_replace
from django.urls import include, path
from django.views.decorators.cache import cache_page
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView
from rest_framework import serializers

from portal.monitoring import HealthMetrics
from portal.overview import tenant_counts, waiting_for
from portal.search import SearchInput, search
from web.views import api_view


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


@api_view(OverviewSerializer)
def overview(request: Any) -> Any:
    """What waits for the caller, and how many tenants have each status."""
    return {"waiting": waiting_for(request.user), "tenants": tenant_counts(request.user)}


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


@api_view(FoundSerializer, parameters=[SearchInput])
def search_results(request: Any) -> Any:
    """The best few tenants, people, models, servers, keys and changes of those that the caller may see."""
    return search(request.user, SearchInput.validated(request.query_params)["q"])


# Swagger UI styles its elements inline. Scripts stay restricted to the portal's own.
docs = csp_replace({"style-src": [SELF, UNSAFE_INLINE]})(SpectacularSwaggerSplitView.as_view(url_name="api:schema"))

app_name = "api"
urlpatterns = [
    path("schema/", cache_page(3600)(SpectacularJSONAPIView.as_view()), name="schema"),
    path("docs/", docs, name="docs"),
    path("overview/", overview, name="overview"),
    path("search/", search_results, name="search"),
    path("monitoring/metrics/", HealthMetrics.as_view(), name="health-metrics"),
    path("", include("tenants.api.urls")),
    path("", include("tenants.rollout.api")),
    path("", include("usage.api.urls")),
    path("", include("rotation.api.urls")),
    path("", include("notices.api")),
    path("", include("portal.recovery.api")),
    path("", include("portal.register_file.api")),
    path("", include("isolation.api.urls")),
    path("", include("evidence.api.urls")),
    path("", include("audit.api")),
]
