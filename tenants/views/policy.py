from typing import Any

from audit.actors import can_see_all
from tenants.queries.policy import groups_with_members, rules, self_service
from web.paging import page_of
from web.views import page_view


@page_view("tenants/policy.html", permission=can_see_all)
def policy(request: Any) -> dict[str, Any]:
    return {"self_service": self_service(), "rules": rules().values(), "page": page_of(groups_with_members(), request)}
