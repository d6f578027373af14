import uuid
from functools import partial
from typing import Any

from django import forms
from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from notices import actions, queries
from notices.filters import NoticeFilter
from notices.forms import WebhookForm
from notices.models import Delivery, Notice, Webhook
from tenants.permissions import can_administer
from web.forms import ReasonForm, action_page, posted
from web.paging import page_of


@require_safe
def outbox(request: Any) -> HttpResponse:
    filters = NoticeFilter(request.GET, queries.notices_for(request.user), request=request)
    context = {
        "filters": filters.form,
        "page": page_of(filters.qs, request),
        "sends_mail": settings.SEND_EMAIL,
        "can_retry": can_administer(request.user) and queries.failed_deliveries().exists(),
    }
    return render(request, "notices/outbox.html", context)


@require_safe
def notice(request: Any, pk: uuid.UUID) -> HttpResponse:
    found = get_object_or_404(queries.notices_for(request.user), pk=pk)
    statuses = {delivery.status for delivery in found.deliveries.all()}
    context = {
        "notice": found,
        "moving": Delivery.Status.QUEUED in statuses,
        "can_retry": can_administer(request.user) and Delivery.Status.FAILED in statuses,
    }
    return render(request, "notices/notice.html", context)


def retry(request: Any, pk: uuid.UUID | None = None) -> HttpResponse:
    require(request.user, can_administer)
    found = get_object_or_404(Notice, pk=pk) if pk else None
    return action_page(
        request,
        forms.Form(posted(request)),
        partial(actions.retry, found, actor=request.user),
        then=found.get_absolute_url() if found else reverse("notices:outbox"),
        done="The deliveries are queued again.",
        title="Retry the deliveries that were given up",
        intro="Mend the cause first. Each gets a full set of new attempts.",
        submit="Retry",
    )


@require_safe
def channels(request: Any) -> HttpResponse:
    require(request.user, can_see_all)
    context = {
        "page": page_of(queries.webhooks_in_use(), request),
        "mail_server": f"{settings.EMAIL_HOST}:{settings.EMAIL_PORT}" if settings.SEND_EMAIL else "",
        "sender": settings.DEFAULT_FROM_EMAIL,
        "can_administer": can_administer(request.user),
    }
    return render(request, "notices/channels.html", context)


@sensitive_post_parameters("address")
def add_webhook(request: Any) -> HttpResponse:
    require(request.user, can_administer)
    return action_page(
        request,
        WebhookForm(posted(request)),
        partial(actions.add_webhook, actor=request.user),
        then=partial(_show_secret, request),
        title="Add a webhook",
        intro="Whoever reads at this address sees the notices that it takes. They never hold a salt or a key.",
        submit="Add webhook",
        back=reverse("notices:channels"),
    )


def remove_webhook(request: Any, pk: uuid.UUID) -> HttpResponse:
    require(request.user, can_administer)
    webhook = get_object_or_404(Webhook, pk=pk)
    return action_page(
        request,
        ReasonForm(posted(request)),
        partial(actions.remove_webhook, webhook, actor=request.user),
        then=reverse("notices:channels"),
        done=f"The webhook {webhook} is removed.",
        title=f"Remove the webhook “{webhook}”",
        intro="What has not reached it yet is cancelled, and its address and secret are destroyed.",
        submit="Remove webhook",
        danger=True,
    )


def send_test(request: Any, pk: uuid.UUID | None = None) -> HttpResponse:
    require(request.user, can_administer)
    webhook = get_object_or_404(Webhook, pk=pk) if pk else None
    return action_page(
        request,
        forms.Form(posted(request)),
        partial(actions.send_test, webhook, actor=request.user),
        then=Notice.get_absolute_url,
        title=f"Send a test to {webhook or request.user}",
        submit="Send test",
        back=reverse("notices:channels"),
    )


def _show_secret(request: Any, result: tuple[Webhook, str]) -> HttpResponse:
    webhook, secret = result
    # Not `show_once`, whose page says that only a digest is kept. The worker needs this secret itself.
    response = render(request, "notices/secret.html", {"title": f"Signing secret of {webhook}", "secret": secret})
    response["Cache-Control"] = "no-store"
    return response
