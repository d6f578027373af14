"""Staff may name one tenant in what they write about another, so every such field says who will read it."""

from django.urls import get_resolver

from rotation.actions import emergencies
from rotation.models import Rotation
from tests.cast import SETUP
from usage.actions import AlertFinding, raise_alert
from usage.models import Alert
from web.api import Input

FREE_TEXT = {"reason", "note", "notes", "review"}


def descendants(cls):
    return [found for child in cls.__subclasses__() for found in (child, *descendants(child))]


def test_every_reason_and_note_says_who_will_read_it():
    assert get_resolver().url_patterns  # This loads every operation.
    fields = {
        f"{body.__name__}.{name}": field
        for body in descendants(Input)
        for name, field in body().fields.items()
        if name in FREE_TEXT
    }
    assert {"ReasonInput.reason", "EmergencyReviewInput.review"} <= fields.keys()
    assert [name for name, field in fields.items() if "can read it" not in (field.help_text or "")] == []


def test_a_page_says_when_the_tenant_will_read_a_note_and_when_not(cast):
    tenant, browser = cast.tenant(), cast.browser(cast.security)

    def form_for(kind):
        alert = raise_alert(tenant, AlertFinding(kind, "Unusual", {}), actor=SETUP)
        return browser.get(f"{alert.get_absolute_url()}acknowledge/").text

    assert "Only staff can read it" in form_for(Alert.Kind("client_salts"))
    assert "and so can the tenant" in form_for(Alert.Kind("latency_jump"))
    assert "so can the owner and members" in browser.get("/tenants/alpha/suspend/").text


def test_an_owner_reads_neither_a_wide_emergencys_reason_nor_its_review(cast):
    cast.tenant()
    emergency = emergencies.declare(actor=SETUP, reason="Bravo was probed", revoke_keys=True)
    Rotation.objects.update(status="live", live_at=emergency.declared_at)
    emergencies.sign_review(emergency, actor=cast.security, review="Bravo was probed by Charlie")
    for person, may_read in [(cast.owner, False), (cast.auditor, True)]:
        replies = [cast.api(person).get(f"/api/v1/{path}/") for path in ("changes", "rotations", "emergencies")]
        replies += [cast.browser(person).get(row.get_absolute_url()) for row in (emergency, Rotation.objects.get())]
        assert ["Bravo" in reply.text for reply in replies] == [may_read] * 5
