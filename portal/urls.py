from django.urls import include, path

from portal import views

urlpatterns = [
    path("", views.overview, name="overview"),
    path("search/", views.search, name="search"),
    path("", include("portal.signin.urls")),
    path("", include("tenants.urls")),
    path("", include("tenants.rollout.urls")),
    path("", include("usage.urls")),
    path("", include("rotation.urls")),
    path("", include("notices.urls")),
    path("", include("portal.recovery.urls")),
    path("", include("isolation.urls")),
    path("", include("evidence.urls")),
    path("", include("audit.urls")),
    path("api/v1/", include("portal.api")),
]

handler404 = views.not_found
