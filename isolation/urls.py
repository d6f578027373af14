from django.urls import path

from isolation.views import board, releases, runs

app_name = "isolation"
urlpatterns = [
    path("isolation/", board.board, name="board"),
    path("isolation/routes/<int:pk>/exception/", board.grant_exception, name="grant-exception"),
    path("isolation/exceptions/<int:pk>/end/", board.end_exception, name="end-exception"),
    path("isolation/runs/", runs.runs, name="runs"),
    path("isolation/runs/new/", runs.start, name="start"),
    path("isolation/runs/<uuid:pk>/", runs.run, name="run"),
    path("isolation/runs/<uuid:pk>/baseline/", runs.make_baseline, name="make-baseline"),
    path("isolation/results/<int:pk>/", runs.result, name="result"),
    path("isolation/releases/", releases.releases, name="releases"),
    path("isolation/releases/<int:pk>/", releases.release, name="release"),
    path("tenants/<slug:slug>/isolation/", board.tenant, name="tenant"),
    path("tenants/<slug:slug>/isolation/check/", runs.check_tenant, name="check-tenant"),
]
