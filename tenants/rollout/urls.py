from django.urls import path

from tenants.rollout import operations, views

app_name = "rollout"
urlpatterns = [
    path("gateways/", views.gateways, name="gateways"),
    path("gateways/replicas/<str:name>/retire/", operations.RetireReplica.as_page(), name="retire-replica"),
    path("gateways/tokens/new/", operations.IssueGatewayToken.as_page(), name="issue-credential"),
    path("gateways/tokens/<uuid:pk>/replace/", operations.ReplaceGatewayToken.as_page(), name="replace-credential"),
    path("gateways/tokens/<uuid:pk>/revoke/", operations.RevokeGatewayToken.as_page(), name="revoke-credential"),
]
