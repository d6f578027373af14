from django.urls import path

from rotation import views

app_name = "rotation"
urlpatterns = [
    path("rotations/", views.rotations, name="rotations"),
    path("rotations/<uuid:pk>/", views.rotation, name="rotation"),
    path("tenants/<slug:slug>/rotate/", views.rotate, name="rotate"),
]
