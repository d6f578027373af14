from django.urls import path

from tenants.rollout import views

app_name = "rollout"
urlpatterns = [
    path("gateways/", views.gateways, name="gateways"),
    path("gateways/replicas/<str:name>/retire/", views.retire_replica, name="retire-replica"),
    path("gateways/tokens/new/", views.issue_credential, name="issue-credential"),
    path("gateways/tokens/<uuid:pk>/replace/", views.replace_credential, name="replace-credential"),
    path("gateways/tokens/<uuid:pk>/revoke/", views.revoke_credential, name="revoke-credential"),
]
