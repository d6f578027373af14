from typing import Any

from django import template

from audit.models import ChangeRecord
from isolation.models import CheckRun
from isolation.queries.runs import runs_for

register = template.Library()


@register.simple_tag(takes_context=True)
def runs_after(context: Any, change: ChangeRecord) -> list[CheckRun]:
    """The runs that a change led to. The first call on a page of changes fetches them for all of its rows."""
    request = context["request"]
    if not hasattr(request, "check_runs"):
        shown = context["page"].rows if "page" in context else [change]
        request.check_runs = list(runs_for(request.user).filter(change__in=shown))
    return [run for run in request.check_runs if run.change_id == change.number]
