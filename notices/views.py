import uuid
from typing import Any

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from audit.actors import can_see_all, require
from notices import queries
from notices.filters import NoticeFilter
from notices.models import Delivery
from tenants.permissions import can_administer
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
