from django.urls import path

from notices import views

app_name = "notices"
urlpatterns = [
    path("notices/", views.outbox, name="outbox"),
    path("notices/retry/", views.retry, name="retry-all"),
    path("notices/<uuid:pk>/", views.notice, name="notice"),
    path("notices/<uuid:pk>/retry/", views.retry, name="retry"),
    path("notices/channels/", views.channels, name="channels"),
    path("notices/channels/mail/test/", views.send_test, name="test-mail"),
    path("notices/channels/new/", views.add_webhook, name="add-webhook"),
    path("notices/channels/<uuid:pk>/test/", views.send_test, name="test-webhook"),
    path("notices/channels/<uuid:pk>/remove/", views.remove_webhook, name="remove-webhook"),
]
