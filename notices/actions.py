import secrets
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from audit.actions import audited_action, audited_transaction, record, update
from audit.actors import Actor, require
from audit.bulk import Rows
from audit.errors import Conflict, Unavailable
from audit.models import ChangeRecord
from audit.reconcilers import wake_on_commit
from audit.vault import vault
from gateway.vault import VaultError
from notices import webhooks
from notices.models import TOPICS, ChangeFeed, Delivery, Notice, Webhook
from notices.queries import feeds_behind, retriable_deliveries
from tenants.models import Maintainer, Person, Tenant
from tenants.permissions import can_administer
from web.subqueries import among

SUBJECT_LENGTH = 200
MAX_WEBHOOKS = 20

Status = Delivery.Status

#: On any other topic, what is mailed to a tenant's owner about it goes to its maintainers too.
_FOR_THOSE_NAMED = ("approval", "access", "outcome")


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
    """Queue mail to `people` and a call to each webhook that takes `topic`, unless a notice with `key` exists.

    Naming a `tenant` shows the notice to that tenant's people and webhooks, so it must then not mention any
    other. `url` is a path in the portal. Nothing is sent from here, so this is safe inside a transaction.
    Write times with `stamp` in the installation's zone, and each person reads them in their own.
    """
    notify_each([(Notice(key=key, topic=topic, subject=subject, body=body, url=url, tenant=tenant), people)])


@transaction.atomic
def notify_each(drafts: Sequence[tuple[Notice, Iterable[Person]]]) -> None:
    """`notify` for many unsaved notices, each with its people, in a fixed number of queries."""
    notices = [notice for notice, _ in drafts]
    for notice in notices:
        # A line break in a subject would start another mail header.
        notice.subject = " ".join(notice.subject.split())[:SUBJECT_LENGTH]
    Rows(notices, ignore_conflicts=True).save()
    saved = Notice.objects.filter(among("pk", [notice.pk for notice in notices])).order_by()
    if news := set(saved.values_list("pk", flat=True)):
        concerned = Q(tenant=None) | among("tenant", {notice.tenant_id for notice in notices} - {None})
        listening = list(Webhook.objects.filter(concerned, removed_at=None, feed=None))
        maintainers, deliveries = _maintainers(notices), []
        for notice, people in drafts:
            if notice.pk in news:
                hooks = [hook for hook in listening if hook.tenant_id in (None, notice.tenant_id)]
                readers = list(people)
                if not notice.topic.startswith(_FOR_THOSE_NAMED):
                    readers += [row.person for row in maintainers[notice.tenant_id] if _owner_among(readers, row)]
                deliveries += _deliveries(notice, readers, [hook for hook in hooks if hook.takes(notice.topic)])
        Rows(deliveries).save()
        wake_on_commit(Notice)


def add_webhook(
    *,
    actor: Actor,
    name: str,
    address: str,
    tenant: Tenant | None = None,
    topics: Sequence[str] = (),
    changes_after: int | None = None,
) -> tuple[Webhook, str]:
    """Give the new webhook and its signing secret. From here on only the worker can read that, or the address.

    With `changes_after` it gets the change records after that number, and no notices.
    """
    require(actor, can_administer)
    if problem := webhooks.address_problem(address):
        raise ValidationError({"address": f"The address {problem}."})
    if not set(topics) <= set(TOPICS):
        raise ValidationError({"topics": f"The topics are: {', '.join(TOPICS)}."})
    if changes_after is not None:
        _check_feed(changes_after, is_filtered=bool(tenant or topics))
    webhook = Webhook(name=name, tenant=tenant, topics=sorted(set(topics)), created_by=actor.actor_name)
    webhook.clean_fields()
    _check_webhook_limit(webhook)
    secret = f"saltern-hook-{secrets.token_hex(32)}"
    try:
        vault().create(webhook.path, {"address": address, "secret": secret})
    except VaultError as error:
        raise Unavailable(f"The address could not be stored, so no webhook was added. {error}") from None
    _save_webhook(webhook, changes_after, actor=actor)
    return webhook, secret


@audited_action(can_administer)
def remove_webhook(webhook: Webhook, *, actor: Actor, reason: str) -> None:
    """Nothing more is sent to it, and the worker destroys its address and secret."""
    _reload(webhook)
    changed = update(webhook, removed_at=timezone.now())
    unsent = webhook.deliveries.filter(status__in=[Status.QUEUED, Status.FAILED])
    unsent.update(status=Status.CANCELLED, closed_at=timezone.now())
    record(actor, "webhook.removed", webhook, reason=reason, **changed)


@audited_action(can_administer)
def send_test(webhook: Webhook | None, *, actor: Person) -> Notice:
    """To one webhook, or without one by mail to whoever asks."""
    if webhook:
        _reload(webhook)
    elif actor.is_automation:
        raise Conflict("An automation account gets no mail. Send the test as a person.")
    body = f"{actor} sent this to see whether Saltern's notices arrive. No action is needed."
    notice = Notice.objects.create(key=f"test:{uuid.uuid4()}", topic="test", subject="A test from Saltern", body=body)
    Delivery.objects.bulk_create(_deliveries(notice, [], [webhook]) if webhook else _deliveries(notice, [actor], []))
    record(actor, "notice.test_sent", notice, after={"to": webhook or actor})
    return notice


@audited_action(can_administer)
def retry(notice: Notice | None, *, actor: Actor) -> int:
    """Try now what has failed, for one notice or for all. What was given up starts afresh. Returns how many."""
    failed = retriable_deliveries().filter(notice=notice) if notice else retriable_deliveries()
    first, feeds = failed.first(), [] if notice else list(feeds_behind().filter(failures__gt=0))
    if not (first or feeds):
        raise Conflict("No delivery has failed, so there is nothing to retry.")
    count = failed.filter(status=Status.QUEUED).update(due_at=timezone.now())
    given_up = failed.filter(status=Status.FAILED)
    count += given_up.update(status=Status.QUEUED, attempts=0, due_at=timezone.now(), closed_at=None)
    count += ChangeFeed.objects.filter(pk__in=[feed.pk for feed in feeds]).update(due_at=timezone.now())
    record(actor, "notice.retried", first.notice if first else feeds[0].webhook, after={"deliveries": count})
    return count


@audited_transaction
def _save_webhook(webhook: Webhook, changes_after: int | None, *, actor: Actor) -> None:
    _check_webhook_limit(webhook)
    webhook.save(force_insert=True)
    after = {"tenant": webhook.tenant or "all", "topics": webhook.topics or "all", "path": webhook.path}
    if changes_after is not None:
        ChangeFeed.objects.create(webhook=webhook, position=changes_after)
        after["topics"] = f"change records after {changes_after}"
    record(actor, "webhook.added", webhook, after=after)


def _check_feed(after: int, *, is_filtered: bool) -> None:
    if is_filtered:
        problem = "The chain can only be verified whole, so leave out the tenant and the topics."
        raise ValidationError({"changes_after": problem})
    if after and not ChangeRecord.objects.filter(number=after).exists():
        raise ValidationError({"changes_after": f"There is no record {after}. Give 0 to start with the first."})


def _check_webhook_limit(webhook: Webhook) -> None:
    if Webhook.objects.filter(tenant=webhook.tenant, removed_at=None).count() >= MAX_WEBHOOKS:
        raise Conflict(f"There are {MAX_WEBHOOKS} webhooks for {webhook.tenant or 'everything'}. Remove one first.")


def _reload(webhook: Webhook) -> None:
    webhook.refresh_from_db()
    if webhook.removed_at:
        raise Conflict(f"The webhook {webhook} has been removed.")


def _maintainers(notices: Sequence[Notice]) -> dict[int | None, list[Maintainer]]:
    found: dict[int | None, list[Maintainer]] = defaultdict(list)
    tenants = {notice.tenant_id for notice in notices if not notice.topic.startswith(_FOR_THOSE_NAMED)}
    for maintainer in Maintainer.objects.filter(among("tenant", tenants - {None})).select_related("tenant", "person"):
        found[maintainer.tenant_id].append(maintainer)
    return found


def _owner_among(people: Sequence[Person], maintainer: Maintainer) -> bool:
    return any(person.pk == maintainer.tenant.owner_id for person in people)


def _deliveries(notice: Notice, people: Iterable[Person], listening: Iterable[Webhook]) -> list[Delivery]:
    mail = Status.QUEUED if settings.SEND_EMAIL else Status.SHOWN
    readers = {person for person in people if person.is_active and not person.is_automation}
    mails = [Delivery(notice_id=notice.pk, person_id=person.pk, status=mail) for person in readers]
    return mails + [Delivery(notice=notice, webhook=webhook) for webhook in listening]
