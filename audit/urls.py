from django.urls import path

from audit import views

app_name = "audit"
urlpatterns = [
    path("changes/", views.changes, name="changes"),
    path("changes/export/", views.export, name="export"),
    path("changes/state/", views.state, name="state"),
    path("changes/verify/", views.chain, name="chain"),
    path("changes/<int:number>/", views.change, name="change"),
]
