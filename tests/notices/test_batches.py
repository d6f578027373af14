from notices.actions import notify, notify_each
from notices.models import Delivery, Notice, Webhook


def test_each_notice_of_a_batch_reaches_only_its_own_tenants_webhook_and_only_once(cast):
    tenants = [cast.tenant(slug) for slug in ("alpha", "bravo", "told")]
    for tenant in (*tenants, None):
        Webhook.objects.create(name=str(tenant or "all"), tenant=tenant)
    notify("rotation.live", key="told", subject="Earlier", body="", tenant=tenants[2])
    Delivery.objects.all().delete()

    notify_each([(Notice(key=each.slug, topic="rotation.live", subject="Now", tenant=each), []) for each in tenants])

    sent = sorted(Delivery.objects.values_list("notice__key", "webhook__name"))
    assert sent == [("alpha", "all"), ("alpha", "alpha"), ("bravo", "all"), ("bravo", "bravo")]
