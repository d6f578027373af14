from notices.actions import notify
from notices.models import Delivery, Notice, Webhook
from portal.recovery.queries import current_plan
from tenants.rollout.actions import raise_divergence
from tests.access.rule import ADMINS, INSIDERS, REASON, SIGNED_IN, STAFF, Rule, form
from tests.cast import SETUP

SECURITY = {"security"}
NEW_WEBHOOK = {"name": "chat", "address": "http://127.0.0.1:9/hook"}


def furnish(world, tenant):
    hook = Webhook.objects.create(name=f"{tenant.slug} channel", tenant=tenant)
    about = f"About {tenant.slug}"
    notify("alert", key=tenant.slug, subject=about, body=about, tenant=tenant, people=[tenant.owner, world.outsider])
    return {"notice": Notice.objects.get(key=tenant.slug), "webhook": hook}


def notice(world, tenant):
    return [world.of(tenant).notice.pk]


def webhook(world, tenant):
    return [world.of(tenant).webhook.pk]


def give_up(world, tenant):
    Delivery.objects.update(status="failed")


def restore(world, tenant):
    raise_divergence(10**6, "f" * 64, actor=SETUP)


def confirmation(world, tenant):
    return {"revision": current_plan().revision, **REASON}


RULES = [
    Rule("GET", "notices:outbox", SIGNED_IN),
    Rule("GET", "notices:notice", INSIDERS, notice),
    *form("notices:retry", ADMINS, notice, {}, prepare=give_up),
    *form("notices:retry-all", ADMINS, body={}, prepare=give_up),
    Rule("GET", "notices:channels", STAFF),
    *form("notices:test-mail", ADMINS, body={}),
    *form("notices:add-webhook", ADMINS, body=NEW_WEBHOOK),
    *form("notices:test-webhook", ADMINS, webhook, {}),
    *form("notices:remove-webhook", ADMINS, webhook),
    Rule("GET", "api:notice-list", SIGNED_IN),
    Rule("GET", "api:notice-detail", INSIDERS, notice),
    Rule("POST", "api:notice-retry", ADMINS, notice, prepare=give_up),
    Rule("POST", "api:notice-retry-all", ADMINS, prepare=give_up),
    Rule("POST", "api:notice-test", ADMINS),
    Rule("GET", "api:webhook-list", STAFF),
    Rule("POST", "api:webhook-list", ADMINS, body=NEW_WEBHOOK),
    Rule("GET", "api:webhook-detail", STAFF, webhook),
    Rule("POST", "api:webhook-test", ADMINS, webhook),
    Rule("POST", "api:webhook-remove", ADMINS, webhook, REASON),
    Rule("GET", "recovery:restore", STAFF),
    Rule("POST", "recovery:reconcile", SECURITY, body=confirmation, prepare=restore),
    Rule("GET", "api:restore", STAFF),
    Rule("POST", "api:restore-reconcile", SECURITY, body=REASON, prepare=restore),
    Rule("GET", "api:restore-reconciliations", STAFF),
]
