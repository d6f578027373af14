from django.urls import path

from tenants.views import approvals, keys, policy, servers, tenants

urlpatterns = [
    path("tenants/", tenants.tenants, name="tenants"),
    path("tenants/new/", tenants.request_tenant, name="request"),
    path("tenants/<slug:slug>/", tenants.tenant, name="tenant"),
    path("tenants/<slug:slug>/change/", tenants.change, name="change"),
    path("tenants/<slug:slug>/transfer/", tenants.transfer, name="transfer"),
    path("tenants/<slug:slug>/suspend/", tenants.suspend, name="suspend"),
    path("tenants/<slug:slug>/resume/", tenants.resume, name="resume"),
    path("tenants/<slug:slug>/offboard/", tenants.offboard, name="offboard"),
    path("approvals/", approvals.waiting, name="approvals"),
    path("tenants/<slug:slug>/approval/", approvals.approval, name="approval"),
    path("tenants/<slug:slug>/sharing/<int:pk>/", approvals.sharing_request, name="sharing-request"),
    path("tenants/<slug:slug>/keys/", keys.keys, name="keys"),
    path("tenants/<slug:slug>/keys/new/", keys.issue, name="issue-key"),
    path("keys/<uuid:pk>/replace/", keys.replace, name="replace-key"),
    path("keys/<uuid:pk>/revoke/", keys.revoke, name="revoke-key"),
    path("servers/", servers.servers, name="servers"),
    path("register-server/", servers.register, name="register-server"),
    path("servers/<slug:name>/", servers.server, name="server"),
    path("servers/<slug:name>/connection/", servers.reconnect, name="reconnect-server"),
    path("servers/<slug:name>/settings/", servers.change, name="change-server"),
    path("servers/<slug:name>/discover/", servers.discover, name="discover-server"),
    path("servers/<slug:name>/drop-previous-key/", servers.drop_previous_key, name="drop-previous-key"),
    path("servers/<slug:name>/retire/", servers.retire, name="retire-server"),
    path("models/<int:pk>/", servers.change_model, name="change-model"),
    path("policy/", policy.policy, name="policy"),
    path("policy/rules/<slug:sensitivity>/", policy.change_rule, name="change-rule"),
    path("policy/groups/new/", policy.create_group, name="create-group"),
]
