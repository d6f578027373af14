"""Sends notices over SMTP, as plain text."""

import smtplib
import ssl
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend

from notices.errors import DeliveryError
from notices.models import Delivery
from notices.tls import tls_context
from web.times import restamp


class MailServer(EmailBackend):
    """Connects at the first message, and stays connected until `disconnect`."""

    @cached_property
    def ssl_context(self) -> ssl.SSLContext:
        return tls_context()

    def connect(self) -> None:
        try:
            self.open()
        except (OSError, ValueError, DeliveryError) as error:
            self.disconnect()
            if isinstance(error, UnicodeError):
                raise DeliveryError("SALTERN_EMAIL_HOST, _USER and _PASSWORD must be valid, and in ASCII.") from None
            raise _explained(error) from None

    def deliver(self, delivery: Delivery) -> None:
        self.connect()
        try:
            self.send_messages([_message(delivery)])
        except (OSError, ValueError) as error:
            self.disconnect()
            raise _explained(error) from None

    def disconnect(self) -> None:
        with suppress(OSError):
            self.close()


def _message(delivery: Delivery) -> EmailMessage:
    notice, zone = delivery.notice, delivery.person.zone if delivery.person else None
    headers = {
        # The same on every attempt, so that a mail sent twice after a crash is shown once.
        "Message-ID": f"<{delivery.pk}@{urlsplit(settings.PORTAL_URL).hostname}>",
        "Auto-Submitted": "auto-generated",
    }
    body = f"{restamp(notice.body, zone)}\n\n{notice.link}\n"
    return EmailMessage(f"[Saltern] {restamp(notice.subject, zone)}", body, to=[delivery.recipient], headers=headers)


def _explained(error: Exception) -> DeliveryError:
    """Only the reply code is passed on, because the server's text can quote the login."""
    match error:
        case DeliveryError():
            return error
        case smtplib.SMTPRecipientsRefused(recipients=refusals):
            code = max(code for code, _ in refusals.values())
            return DeliveryError(f"The mail server refused the recipient ({code}).", final=code >= 500, personal=True)
        case smtplib.SMTPAuthenticationError():
            cause = "The mail server refused the login. Check SALTERN_EMAIL_USER and SALTERN_EMAIL_PASSWORD."
        case smtplib.SMTPResponseException(smtp_code=code):
            cause = f"The mail server refused the message ({code})."
        case smtplib.SMTPNotSupportedError():
            cause = "The mail server offers no STARTTLS, or no login. Check SALTERN_EMAIL_SECURITY."
        case smtplib.SMTPException() if not isinstance(error, smtplib.SMTPServerDisconnected):
            cause = "The mail server offers no login by PLAIN, LOGIN or CRAM-MD5. Use a relay that does."
        case ssl.SSLError():
            cause = "TLS with the mail server failed. Check SALTERN_EMAIL_SECURITY and SALTERN_NOTICES_CA."
        case ValueError():
            cause = "The sender's or the recipient's address cannot be put in a mail. Check SALTERN_EMAIL_FROM."
        case _:
            cause = f"The mail server at {settings.EMAIL_HOST}:{settings.EMAIL_PORT} did not answer."
    return DeliveryError(cause)
