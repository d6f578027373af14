from tenants.api import approvals, imports, keys, models, people, policy, selections, self_service, servers, tenants

# Imports come first, or "tenants/import/" would be read as a slug.
urlpatterns = [
    pattern
    for part in (imports, tenants, approvals, selections, self_service, keys, servers, models, policy, people)
    for pattern in part.urlpatterns
]
