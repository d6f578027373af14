"""A dedicated server that is another server's process under a second name is found out."""

import pytest

from isolation.actions.runs import request_run
from isolation.suite.dedication import check_dedication, shares_a_cache
from isolation.suite.session import Subject
from simulator import Faults, serve_in_thread
from tenants.actions import servers
from tenants.models import Server


@pytest.mark.parametrize("checked", ["own", "pool"])
@pytest.mark.parametrize(("same_process", "outcome"), [(True, "failed"), (False, "passed")])
def test_a_second_name_for_a_dedicated_process_is_caught(cast, monkeypatch, same_process, outcome, checked):
    # As for two host names, which the register cannot tell to be one.
    monkeypatch.setattr(servers, "address_of", lambda url: object())
    with serve_in_thread(faults=Faults(workers=2)) as one, serve_in_thread() as two:
        other = one.url.replace("127.0.0.1", "localhost") if same_process else two.url
        dedicated = servers.register_server(actor=cast.operator, name="own", urls=[one.url], isolation="dedicated")
        pool = servers.register_server(actor=cast.operator, name="pool", urls=[other])
        run = request_run(actor=cast.security)
        check_dedication(Subject.of(run, Server.objects.get(name=checked)))

    assert [result.outcome for result in run.results.filter(kind="dedication")] == [outcome]
    assert shares_a_cache(dedicated) == same_process
    servers.retire_server(pool, actor=cast.operator, reason="It was the same process")
    assert not shares_a_cache(dedicated)


def test_a_server_that_counts_every_prompt_as_cached_is_not_said_to_share_a_cache(cast):
    with serve_in_thread(faults=Faults(cached_tokens="transferred")) as one, serve_in_thread() as two:
        dedicated = servers.register_server(actor=cast.operator, name="own", urls=[one.url], isolation="dedicated")
        servers.register_server(actor=cast.operator, name="pool", urls=[two.url])
        run = request_run(actor=cast.security)
        check_dedication(Subject.of(run, dedicated))
    assert run.results.get(kind="dedication").outcome == "inconclusive"
