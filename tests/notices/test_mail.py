"""Mail through a real SMTP server on loopback, with STARTTLS and a login."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.utils import timezone

from notices.actions import notify
from notices.models import Delivery
from notices.tasks import deliver_notices
from portal.stack.state import free_port
from tenants.models import Person

PASSWORD = "the mail password"


class Mailbox:
    def __init__(self):
        self.mails, self.refusals = [], {}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"


def self_signed(folder):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=mail"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate, pem = builder.add_extension(address, False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "mail.pem").write_bytes(certificate.public_bytes(pem) + private)
    return str(folder / "mail.pem")


@pytest.fixture
def mailbox(settings, tmp_path):
    box, tls = Mailbox(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    settings.NOTICES_CA = self_signed(tmp_path)
    tls.load_cert_chain(settings.NOTICES_CA)
    settings.SEND_EMAIL, settings.EMAIL_HOST, settings.EMAIL_PORT = True, "127.0.0.1", free_port()
    settings.EMAIL_HOST_USER, settings.EMAIL_HOST_PASSWORD = "saltern", PASSWORD

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

    options = {"tls_context": tls, "require_starttls": True, "auth_required": True, "authenticator": check}
    server = Controller(box, "127.0.0.1", settings.EMAIL_PORT, server_hostname="mail", ready_timeout=60, **options)
    server.start()
    yield box
    server.stop()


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
    [("EMAIL_HOST_PASSWORD", "wrong", "refused the login"), ("NOTICES_CA", "", "TLS with the mail server failed")],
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
