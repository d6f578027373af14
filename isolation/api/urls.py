from django.urls import path
from rest_framework import routers

from isolation.api import load_tests, releases, routes, runs

router = routers.SimpleRouter()
router.register("checks", runs.Runs, basename="check")
router.register("routes", routes.Routes, basename="route")
router.register("route-exceptions", routes.Exceptions, basename="route-exception")
router.register("releases", releases.Releases, basename="release")
router.register("load-tests", load_tests.LoadTests, basename="load-test")
urlpatterns = [
    path("tenants/<slug:slug>/checks/", runs.of_tenant, name="tenant-checks"),
    *router.urls,
]
