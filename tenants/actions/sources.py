"""Keeps a server's URLs in step with its source. An endpoint that joins is closed until it has passed the checks."""

from collections.abc import Mapping

from audit.actions import audited_action, record, update
from audit.actors import Actor, only_saltern
from tenants.actions.endpoints import conflicting_addresses, sync_endpoints
from tenants.addresses import address_of
from tenants.discovery import MAX_URLS
from tenants.models import Server
from tenants.rollout.publishing import publish
from tenants.sources import Member


@audited_action(only_saltern, optimistic=True, reload=True)
def accept_members(server: Server, source: str, members: Mapping[str, Member], *, actor: Actor) -> None:
    """`members` are what `source` listed, which an operator may have changed since."""
    if server.retired_at or server.source != source:
        return
    before = {endpoint.url: Member(endpoint.name, endpoint.instance) for endpoint in server.endpoints.all()}
    after, problem = _admissible(server, before, members)
    update(server, source_error=problem)
    if after != before:
        update(server, urls=list(after))
        left, joined = _only_in(before, after), _only_in(after, before)
        reason = f"{source} changed: {len(joined)} joined and {len(left)} left."
        change = record(
            actor, "server.endpoints_changed", server, before={"left": left}, after={"joined": joined}, reason=reason
        )
        sync_endpoints(server, actor=actor, members=after)
        publish(change, servers=[server])


def _admissible(
    server: Server, present: Mapping[str, Member], members: Mapping[str, Member]
) -> tuple[dict[str, Member], str]:
    """Those that are in already keep their places. Also says why any other is left out."""
    staying = {url: member for url, member in members.items() if present.get(url) == member}
    new, problems = [url for url in members if url not in staying], []
    taken = conflicting_addresses(server) if new else {}
    if shared := [url for url in new if address_of(url) in taken]:
        other = taken[address_of(shared[0])]
        problems.append(f"{shared[0]} is left out, because it belongs to the {other.isolation} server {other}.")
    new, room = [url for url in new if url not in shared], MAX_URLS - len(staying)
    if len(new) > room:
        problems.append(f"A server has at most {MAX_URLS} endpoints, which leaves {len(new) - room} out.")
    return dict(sorted((staying | {url: members[url] for url in new[:room]}).items())), " ".join(problems)


def _only_in(these: Mapping[str, Member], others: Mapping[str, Member]) -> list[str]:
    return [f"{member.name} {url}".strip() for url, member in these.items() if others.get(url) != member]
