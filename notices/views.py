import uuid
from typing import Any

from django.conf import settings
from django.shortcuts import get_object_or_404

from audit.actors import can_see_all
from notices import queries
from notices.filters import NoticeFilter
from notices.models import Delivery
from tenants.permissions import can_administer
from web.paging import page_of
from web.views import page_view


@page_view("notices/outbox.html")
def outbox(request: Any) -> dict[str, Any]:
    filters = NoticeFilter(request.GET, queries.notices_for(request.user), request=request)
    return {
        "filters": filters.form,
        "page": page_of(filters.qs, request),
        "outages": queries.outages() if can_administer(request.user) else [],
        "sends_mail": settings.SEND_EMAIL,
        "can_retry": can_administer(request.user) and queries.failed_deliveries().exists(),
    }


@page_view("notices/notice.html")
def notice(request: Any, pk: uuid.UUID) -> dict[str, Any]:
    found = get_object_or_404(queries.notices_for(request.user), pk=pk)
    statuses = {delivery.status for delivery in found.deliveries.all()}
    return {
        "notice": found,
        "moving": Delivery.Status.QUEUED in statuses,
        "can_retry": can_administer(request.user) and queries.retriable_deliveries().filter(notice=found).exists(),
    }


@page_view("notices/channels.html", permission=can_see_all)
def channels(request: Any) -> dict[str, Any]:
    return {
        "page": page_of(queries.webhooks_in_use(), request),
        "mail_server": f"{settings.EMAIL_HOST}:{settings.EMAIL_PORT}" if settings.SEND_EMAIL else "",
        "sender": settings.DEFAULT_FROM_EMAIL,
        "can_administer": can_administer(request.user),
    }
