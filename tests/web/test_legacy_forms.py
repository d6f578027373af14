from django.core.exceptions import ValidationError

from web.forms import ReasonForm, action_page, show_once


def test_a_page_written_for_the_first_release_acts_refuses_and_shows_a_secret(cast, rf):
    request = rf.post("/", {"reason": "Due"})
    request.user = cast.operator

    def refuse(reason):
        raise ValidationError({"reason": f"“{reason}” is no reason."})

    refused = action_page(request, ReasonForm(request.POST), refuse, then="/", title="Act", submit="Act")
    assert (refused.status_code, "“Due” is no reason." in refused.text) == (400, True)

    def show(secret):
        return show_once(request, secret, title="Made", back="/")

    shown = action_page(request, ReasonForm(request.POST), lambda reason: f"sk-{reason}", then=show)
    assert (shown["Cache-Control"], "sk-Due" in shown.text) == ("no-store", True)
