"""Mail through a real SMTP server on loopback, with TLS and a login."""

from contextlib import ExitStack
from datetime import UTC, datetime
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from django.utils import timezone

from notices.actions import notify
from notices.models import Delivery
from notices.tasks import deliver_notices
from portal.stack.state import free_port
from tenants.actions.people import set_time_zone
from tenants.models import Person
from web.times import stamp

PASSWORD = "the mail password"


class Mailbox:
    def __init__(self):
        self.mails, self.refusals, self.logins = [], {}, []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"


@pytest.fixture
def mail_server(settings):
    """Starts one, with SALTERN_EMAIL_SECURITY as it should be. `options` are aiosmtpd's."""

    def start(tls, security="starttls", **options):
        box = Mailbox()
        settings.SEND_EMAIL, settings.EMAIL_HOST, settings.EMAIL_PORT = True, "127.0.0.1", free_port()
        settings.EMAIL_HOST_USER, settings.EMAIL_HOST_PASSWORD = "saltern", PASSWORD
        settings.EMAIL_USE_TLS, settings.EMAIL_USE_SSL = security == "starttls", security == "tls"

        def check(server, session, envelope, mechanism, login):
            box.logins.append(login.login)
            return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

        if security == "tls":
            options |= {"ssl_context": tls, "auth_require_tls": False}  # aiosmtpd counts only STARTTLS as TLS.
        else:
            options |= {"tls_context": tls, "require_starttls": True, "auth_required": True}
        server = Controller(
            box,
            "127.0.0.1",
            settings.EMAIL_PORT,
            server_hostname="mail",
            ready_timeout=60,
            authenticator=check,
            **options,
        )
        server.start()
        servers.callback(server.stop)
        return box

    with ExitStack() as servers:
        yield start


@pytest.fixture
def mailbox(mail_server, server_tls):
    return mail_server(server_tls())


def send_one(cast):
    notify("rotation", key="k", subject="Soon", body="", people=[cast.owner])
    deliver_notices()
    return Delivery.objects.get()


@pytest.mark.parametrize("security", ["starttls", "tls"])
@pytest.mark.parametrize("authority", ["private", "public"])
def test_mail_goes_over_tls_with_a_login(cast, mail_server, server_tls, security, authority):
    box = mail_server(server_tls(authority), security)
    assert (send_one(cast).status, box.logins, len(box.mails)) == ("delivered", [b"saltern"], 1)


@pytest.mark.parametrize("certificate", [{"authority": "unknown"}, {"host": "elsewhere.test"}], ids=str)
def test_a_server_with_a_wrong_certificate_is_not_given_the_login(cast, mail_server, server_tls, certificate):
    box = mail_server(server_tls(**certificate))
    assert ("TLS with the mail server failed" in send_one(cast).error, box.logins) == (True, [])


def test_a_server_without_starttls_is_not_given_the_login(cast, mail_server):
    box = mail_server(None)
    assert ("offers no STARTTLS" in send_one(cast).error, box.logins) == (True, [])


def test_a_server_that_takes_no_password_is_named(cast, mail_server, server_tls):
    mail_server(server_tls(), auth_exclude_mechanism=["PLAIN", "LOGIN"])
    assert "offers no login" in send_one(cast).error


def test_each_person_gets_a_mail_of_their_own_with_users_text_kept_out_of_the_headers(cast, mailbox):
    subject = "Zoë's team\r\nBcc: outsider@saltern.test"
    notify(
        "rotation", key="k", subject=subject, body="Line\n.\nÜber", url="/tenants/", people=[cast.owner, cast.member]
    )
    deliver_notices()
    deliver_notices()
    assert sorted(recipients for recipients, _ in mailbox.mails) == [[cast.member.email], [cast.owner.email]]
    mail = mailbox.mails[0][1]
    assert (mail["Subject"].strip(), mail["Bcc"]) == ("[Saltern] Zoë's team Bcc: outsider@saltern.test", None)
    assert mail.get_content().splitlines() == ["Line", ".", "Über", "", "http://testserver/tenants/"]
    assert set(Delivery.objects.values_list("status", flat=True)) == {"delivered"}


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("EMAIL_HOST_PASSWORD", "wrong", "refused the login"),
        ("EMAIL_HOST_PASSWORD", "pässword", "in ASCII"),
        ("NOTICES_CA", "", "TLS with the mail server failed"),
        ("NOTICES_CA", "missing.pem", "cannot be read as PEM"),
    ],
)
def test_a_fault_is_shown_and_the_mail_goes_once_it_is_mended(cast, mailbox, settings, setting, value, cause):
    right = getattr(settings, setting)
    setattr(settings, setting, value)
    notify("rotation", key="k", subject="Soon", body="", people=[cast.owner])
    deliver_notices()
    assert cause in Delivery.objects.get(status="queued").error
    setattr(settings, setting, right)
    Delivery.objects.update(due_at=timezone.now())
    deliver_notices()
    assert len(mailbox.mails) == 1


@pytest.mark.parametrize(("refusal", "status"), [("550 No such user", "failed"), ("450 Mailbox busy", "queued")])
def test_a_refused_recipient_does_not_hold_up_the_others(cast, mailbox, refusal, status):
    mailbox.refusals[cast.owner.email] = refusal
    for person in (cast.owner, cast.member):
        notify("rotation", key=person.email, subject="Soon", body="", people=[person])
    deliver_notices()
    assert dict(Delivery.objects.values_list("person", "status")) == {
        cast.owner.pk: status,
        cast.member.pk: "delivered",
    }


def test_mail_that_waits_is_not_sent_to_someone_who_has_left_since(cast, mailbox):
    notify("rotation", key="k", subject="Soon", body="", people=[cast.owner])
    Person.objects.filter(pk=cast.owner.pk).update(is_active=False)
    deliver_notices()
    assert (mailbox.mails, Delivery.objects.get().status) == ([], "cancelled")


def test_each_person_reads_a_notices_times_in_their_own_zone(cast, mailbox, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    set_time_zone(actor=cast.security, time_zone="Asia/Tokyo")
    twice = [stamp(datetime(2027, 10, 31, hour, 30, tzinfo=UTC)) for hour in (0, 1)]
    others = "2027-01-01 00:00 EST, 2027-13-01 00:00 UTC, 2027-01-01T00:00:00Z"
    body = f"{twice[1]}, 2027-01-01 20:00:05 UTC, {others}"
    notify("test", key="times", subject=f"At {twice[0]}", body=body, people=[cast.security, cast.operator])
    deliver_notices()
    mails = {to: (mail["Subject"], mail.get_content()) for (to,), mail in mailbox.mails}
    page = cast.browser(cast.security).get(Delivery.objects.first().notice.get_absolute_url()).text
    for subject, text in mails[cast.security.email], (page, page):
        assert "At 2027-10-31 09:30 JST" in subject
        assert f"2027-10-31 10:30 JST, 2027-01-02 05:00:05 JST, {others}" in text
    assert mails[cast.operator.email][0] == "[Saltern] At 2027-10-31 02:30 CEST"
