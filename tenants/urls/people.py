from django.urls import path

from tenants.views import people, tokens

urlpatterns = [
    path("people/", people.people, name="people"),
    path("people/new/", people.add_person, name="add-person"),
    path("people/new-automation/", people.add_automation, name="add-automation"),
    path("people/<int:pk>/", people.person, name="person"),
    path("people/<int:pk>/roles/", people.roles, name="roles"),
    path("people/<int:pk>/deactivate/", people.deactivate, name="deactivate"),
    path("people/<int:pk>/reactivate/", people.reactivate, name="reactivate"),
    path("people/<int:pk>/unlink/", people.unlink, name="unlink"),
    path("people/<int:pk>/release-address/", people.release_address, name="release-address"),
    path("people/<int:pk>/tokens/new/", tokens.issue, name="issue-token-for"),
    path("duties/", people.duties, name="duties"),
    path("duties/<slug:kind>/", people.assign_duty, name="assign-duty"),
    path("tokens/", tokens.tokens, name="tokens"),
    path("tokens/new/", tokens.issue, name="issue-token"),
    path("tokens/<uuid:pk>/revoke/", tokens.revoke, name="revoke-token"),
]
