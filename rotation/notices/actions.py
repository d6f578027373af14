from collections.abc import Iterable

from django.conf import settings
from django.db import transaction
from django.db.models import Q

from rotation.notices.models import Delivery, Notice, Webhook
from tenants.models import Person, Tenant

SUBJECT_LENGTH = 200


@transaction.atomic
def notify(
    topic: str,
    *,
    key: str,
    subject: str,
    body: str,
    url: str = "",
    tenant: Tenant | None = None,
    people: Iterable[Person] = (),
) -> None:
    """Queue mail to `people` and a call to each webhook that takes `topic`, unless `key` has been told before.

    Naming a `tenant` shows the notice to that tenant's people and webhooks, so it must then tell nothing of any
    other. `url` is a path in the portal. Nothing is sent from here, so this is safe inside a transaction.
    """
    notice, is_news = _write(topic, key, subject, body, url, tenant)
    if is_news:
        listening = Webhook.objects.filter(Q(tenant=None) | Q(tenant=tenant), removed_at=None)
        _queue(notice, people, [webhook for webhook in listening if webhook.takes(topic)])


def _write(topic: str, key: str, subject: str, body: str, url: str, tenant: Tenant | None) -> tuple[Notice, bool]:
    # A line break in a subject would start another mail header.
    one_line = " ".join(subject.split())[:SUBJECT_LENGTH]
    content = {"topic": topic, "subject": one_line, "body": body, "url": url, "tenant": tenant}
    return Notice.objects.get_or_create(key=key, defaults=content)


def _queue(notice: Notice, people: Iterable[Person], webhooks: Iterable[Webhook]) -> None:
    mail = Delivery.Status.QUEUED if settings.SEND_EMAIL else Delivery.Status.SHOWN
    readers = {person for person in people if person.is_active and not person.is_automation}
    Delivery.objects.bulk_create(
        [Delivery(notice=notice, person=person, status=mail) for person in readers]
        + [Delivery(notice=notice, webhook=webhook) for webhook in webhooks]
    )
