from django.urls import path
from rest_framework import routers

from tenants.api import approvals, imports, keys, models, people, policy, selections, self_service, servers, tenants
from tenants.api.tokens import Tokens

router = routers.SimpleRouter()
router.register("tenants", tenants.Tenants)
router.register("keys", keys.Keys)
router.register("servers", servers.Servers)
router.register("models", models.Models, basename="model")
router.register("people", people.People)
router.register("tokens", Tokens, basename="token")

urlpatterns = [
    path("tenants/import/", imports.Import.as_view(), name="tenant-import"),
    path("tenants/export/", imports.Export.as_view(), name="tenant-export"),
    path("approvals/", approvals.Inbox.as_view(), name="approvals"),
    path("requests/", approvals.requests, name="request-list"),
    path("tenants/<slug:slug>/request/", approvals.open_request, name="tenant-request"),
    path("tenants/<slug:slug>/sharing-requests/", approvals.sharing_requests, name="sharing-list"),
    path("tenants/<slug:slug>/sharing-requests/<int:pk>/agree/", approvals.agree, name="sharing-agree"),
    path("tenants/<slug:slug>/sharing-requests/<int:pk>/decline/", approvals.decline, name="sharing-decline"),
    path("approvals/replacements/", models.waiting_replacements, name="approvals-replacements"),
    path("approvals/sign/", selections.sign, name="approvals-sign"),
    path("approvals/reject/", selections.reject, name="approvals-reject"),
    path("selection/suspend/", selections.suspend, name="selection-suspend"),
    path("selection/resume/", selections.resume, name="selection-resume"),
    path("selection/limits/", selections.change_limits, name="selection-limits"),
    path("catalogue/", self_service.models, name="catalogue"),
    path("self-service/", self_service.policy, name="self-service"),
    path("tenants/<slug:slug>/connect/", self_service.connect, name="tenant-connect"),
    path("tenants/<slug:slug>/maintainers/", self_service.maintainers, name="tenant-maintainers"),
    path("maintainers/<uuid:pk>/remove/", self_service.remove_maintainer, name="maintainer-remove"),
    path("tenants/<slug:slug>/keys/", keys.of_tenant, name="tenant-keys"),
    path("policy/", policy.policy, name="policy"),
    path("policy/<slug:sensitivity>/", policy.change_rule, name="policy-rule"),
    path("groups/", policy.groups, name="group-list"),
    path("me/", people.me, name="me"),
    path("me/time-zone/", people.set_time_zone, name="time-zone"),
    path("duties/", people.Duties.as_view(), name="duties"),
    path("duties/<slug:kind>/assign/", people.assign_duty, name="assign-duty"),
    *router.urls,  # Last, or "tenants/import/" would be read as a slug.
]
