from django.urls import path

from tenants.operations import models as model_operations
from tenants.operations import people as people_operations
from tenants.operations import selections
from tenants.operations import servers as server_operations
from tenants.operations import tenants as tenant_operations
from tenants.operations.keys import IssueKey, ReplaceKey, RevokeKey
from tenants.operations.maintainers import NameMaintainer, RemoveMaintainer
from tenants.operations.policy import ChangeRule, CreateGroup
from tenants.operations.preferences import SetTimeZone
from tenants.operations.self_service import ChangeSelfService, RequestOwnTenant
from tenants.operations.tokens import IssueToken, RevokeToken
from tenants.views import approvals, catalogue, imports, keys, models, people, policy, servers, tenants, tokens

app_name = "tenants"
urlpatterns = [
    path("tenants/import/", imports.upload, name="import"),
    path("tenants/import/confirm/", imports.confirm, name="confirm-import"),
    path("tenants/import/template/", imports.template, name="import-template"),
    path("tenants/export/", imports.export, name="export"),
    path("tenants/", tenants.tenants, name="tenants"),
    path("tenants/new/", tenant_operations.RequestTenant.as_page(), name="request"),
    path("tenants/<slug:slug>/", tenants.tenant, name="tenant"),
    path("tenants/<slug:slug>/change/", tenant_operations.ChangeTenant.as_page(), name="change"),
    path("tenants/<slug:slug>/transfer/", tenant_operations.TransferTenant.as_page(), name="transfer"),
    path("tenants/<slug:slug>/suspend/", tenant_operations.SuspendTenant.as_page(), name="suspend"),
    path("tenants/<slug:slug>/resume/", tenant_operations.ResumeTenant.as_page(), name="resume"),
    path("tenants/<slug:slug>/offboard/", tenant_operations.OffboardTenant.as_page(), name="offboard"),
    path("tenants/<slug:slug>/connect/", catalogue.connect, name="connect"),
    path("tenants/<slug:slug>/maintainers/new/", NameMaintainer.as_page(), name="name-maintainer"),
    path("maintainers/<uuid:pk>/remove/", RemoveMaintainer.as_page(), name="remove-maintainer"),
    path("catalogue/", catalogue.models, name="catalogue"),
    path("catalogue/request/", RequestOwnTenant.as_page(), name="request-own"),
    path("approvals/", approvals.waiting, name="approvals"),
    path("approvals/sign/", selections.SignRequests.as_page(), name="sign"),
    path("approvals/reject/", selections.RejectRequests.as_page(), name="reject"),
    path("selection/suspend/", selections.SuspendTenants.as_page(), name="suspend-selection"),
    path("selection/resume/", selections.ResumeTenants.as_page(), name="resume-selection"),
    path("selection/limits/", selections.ChangeLimits.as_page(), name="change-limits"),
    path("tenants/<slug:slug>/approval/", approvals.Approval.as_page(), name="approval"),
    path("tenants/<slug:slug>/sharing/<int:pk>/", approvals.SharingRequest.as_page(), name="sharing-request"),
    path("tenants/<slug:slug>/keys/", keys.keys, name="keys"),
    path("tenants/<slug:slug>/keys/new/", IssueKey.as_page(), name="issue-key"),
    path("keys/<uuid:pk>/replace/", ReplaceKey.as_page(), name="replace-key"),
    path("keys/<uuid:pk>/revoke/", RevokeKey.as_page(), name="revoke-key"),
    path("servers/", servers.servers, name="servers"),
    path("register-server/", server_operations.RegisterServer.as_page(), name="register-server"),
    path("servers/<slug:name>/", servers.server, name="server"),
    path("servers/<slug:name>/connection/", server_operations.ReconnectServer.as_page(), name="reconnect-server"),
    path("servers/<slug:name>/settings/", server_operations.ChangeServer.as_page(), name="change-server"),
    path("servers/<slug:name>/refusals/", server_operations.SetRefusals.as_page(), name="set-refusals"),
    path("servers/<slug:name>/discover/", server_operations.DiscoverServer.as_page(), name="discover-server"),
    path(
        "servers/<slug:name>/drop-previous-key/", server_operations.DropPreviousKey.as_page(), name="drop-previous-key"
    ),
    path("servers/<slug:name>/retire/", server_operations.RetireServer.as_page(), name="retire-server"),
    path("models/", models.models, name="models"),
    path("models/<int:pk>/", model_operations.ChangeModel.as_page(), name="change-model"),
    path("models/<int:pk>/overview/", models.model, name="model"),
    path("models/<int:pk>/deprecate/", model_operations.DeprecateModel.as_page(), name="deprecate-model"),
    path("models/<int:pk>/retire/", model_operations.RetireModel.as_page(), name="retire-model"),
    path("models/<int:pk>/reinstate/", model_operations.ReinstateModel.as_page(), name="reinstate-model"),
    path("models/<int:pk>/replace/", model_operations.ReplaceModel.as_page(), name="replace-model"),
    path(
        "models/<int:pk>/confirm-replacement/",
        model_operations.ConfirmReplacement.as_page(),
        name="confirm-replacement",
    ),
    path(
        "models/<int:pk>/cancel-replacement/", model_operations.CancelReplacement.as_page(), name="cancel-replacement"
    ),
    path("policy/", policy.policy, name="policy"),
    path("policy/rules/<slug:sensitivity>/", ChangeRule.as_page(), name="change-rule"),
    path("policy/self-service/", ChangeSelfService.as_page(), name="change-self-service"),
    path("policy/groups/new/", CreateGroup.as_page(), name="create-group"),
    path("people/", people.people, name="people"),
    path("people/new/", people_operations.AddPerson.as_page(), name="add-person"),
    path("people/new-automation/", people_operations.AddAutomation.as_page(), name="add-automation"),
    path("people/<int:pk>/", people.person, name="person"),
    path("people/<int:pk>/roles/", people_operations.GrantRoles.as_page(), name="roles"),
    path("people/<int:pk>/deactivate/", people_operations.Deactivate.as_page(), name="deactivate"),
    path("people/<int:pk>/reactivate/", people_operations.Reactivate.as_page(), name="reactivate"),
    path("people/<int:pk>/unlink/", people_operations.Unlink.as_page(), name="unlink"),
    path("people/<int:pk>/release-address/", people_operations.ReleaseAddress.as_page(), name="release-address"),
    path("people/<int:pk>/tokens/new/", IssueToken.as_page(), name="issue-token-for"),
    path("me/time-zone/", SetTimeZone.as_page(), name="time-zone"),
    path("duties/", people.duties, name="duties"),
    path("duties/<slug:kind>/", people_operations.AssignDuty.as_page(), name="assign-duty"),
    path("tokens/", tokens.tokens, name="tokens"),
    path("tokens/new/", IssueToken.as_page(), name="issue-token"),
    path("tokens/<uuid:pk>/revoke/", RevokeToken.as_page(), name="revoke-token"),
]
