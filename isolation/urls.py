from django.urls import path

from isolation import operations
from isolation.load.operations import RunLoadTest, StopLoadTest
from isolation.views import board, load_tests, releases, runs

app_name = "isolation"
urlpatterns = [
    path("isolation/", board.board, name="board"),
    path("isolation/routes/<int:pk>/exception/", operations.GrantException.as_page(), name="grant-exception"),
    path("isolation/exceptions/<int:pk>/end/", operations.EndException.as_page(), name="end-exception"),
    path("isolation/runs/", runs.runs, name="runs"),
    path("isolation/runs/new/", operations.RunChecks.as_page(), name="start"),
    path("isolation/runs/<uuid:pk>/", runs.run, name="run"),
    path("isolation/runs/<uuid:pk>/baseline/", operations.MakeBaseline.as_page(), name="make-baseline"),
    path("isolation/results/<int:pk>/", runs.result, name="result"),
    path("isolation/releases/", releases.releases, name="releases"),
    path("isolation/releases/<int:pk>/", releases.ReleasePage.as_page(), name="release"),
    path("load-tests/", load_tests.load_tests, name="load-tests"),
    path("load-tests/new/", RunLoadTest.as_page(), name="start-load-test"),
    path("load-tests/<uuid:pk>/", load_tests.load_test, name="load-test"),
    path("load-tests/<uuid:pk>/stop/", StopLoadTest.as_page(), name="stop-load-test"),
    path("tenants/<slug:slug>/isolation/", board.tenant, name="tenant"),
    path("tenants/<slug:slug>/isolation/check/", operations.CheckTenant.as_page(), name="check-tenant"),
]
