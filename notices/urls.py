from django.urls import path

from notices import operations, views

app_name = "notices"
urlpatterns = [
    path("notices/", views.outbox, name="outbox"),
    path("notices/retry/", operations.Retry.as_page(), name="retry-all"),
    path("notices/<uuid:pk>/", views.notice, name="notice"),
    path("notices/<uuid:pk>/retry/", operations.Retry.as_page(), name="retry"),
    path("notices/channels/", views.channels, name="channels"),
    path("notices/channels/mail/test/", operations.SendTest.as_page(), name="test-mail"),
    path("notices/channels/new/", operations.AddWebhook.as_page(), name="add-webhook"),
    path("notices/channels/<uuid:pk>/test/", operations.SendTest.as_page(), name="test-webhook"),
    path("notices/channels/<uuid:pk>/remove/", operations.RemoveWebhook.as_page(), name="remove-webhook"),
]
