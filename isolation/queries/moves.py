from isolation.models import CheckRun, Trigger
from isolation.suite.dedication import shares_a_cache
from tenants.models import Isolation, Server


def why_no_tenant_may_move_to(server: Server) -> str:
    """Routes open one by one during a run, and what it finds of the whole server comes after them."""
    if CheckRun.objects.filter(server=server, status="running", trigger=Trigger.CHANGE).exists():
        return f"The isolation checks of {server} are still running."
    if server.isolation == Isolation.DEDICATED and shares_a_cache(server):
        return f"The dedicated server {server} shares a cache with another. An operator must separate them."
    return ""
