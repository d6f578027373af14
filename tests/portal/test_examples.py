from contextlib import ExitStack

import pytest

from audit.models import ChangeRecord
from portal.local import more_examples, setup
from rotation.models import OneOff
from simulator import serve_in_thread
from tenants.models import Server, SharingGroup, Tenant


@pytest.mark.slow
def test_the_further_examples_are_entered_once_and_follow_their_simulators(db, vault_as, simulated_vllm):
    vault_as("web")
    upstream = setup.Upstream(simulated_vllm.url, "upstream-key", simulated=True)
    setup.prepare(setup.Wanted(upstream, examples=True, replicas=[], more_examples=True))

    with ExitStack() as running:

        def simulators():
            urls = {}
            for name, model in {"example-dedicated": "sim-private", "example-leaky": "sim-legacy"}.items():
                simulator = running.enter_context(serve_in_thread(key="key"))
                simulator.models[:] = [type(simulator.models[0])(model, "generate", 8192)]
                urls[name] = simulator.url
            return more_examples.Simulators(urls, "key")

        more_examples.prepare(simulators())
        moved = simulators()
        senders = more_examples.prepare(moved)

    assert [tenant.name.endswith("(example)") for tenant in Tenant.objects.all()] == [True] * 8
    assert ChangeRecord.objects.filter(action="tenant.approved").count() == len(senders) == 7
    assert SharingGroup.objects.get().tenants.count() == 2
    assert Server.objects.get(isolation="dedicated").dedicated_to.sensitivity == "regulated"
    assert Server.objects.get(name="example-leaky").urls == [moved.urls["example-leaky"]]
    assert OneOff.objects.count() == 3


def test_an_upstreams_engines_are_set_when_stated_and_kept_when_not(db, vault_as, simulated_vllm):
    def engines_after_a_start(stated):
        upstream = setup.Upstream(simulated_vllm.url, "upstream-key", simulated=False, engines=stated)
        setup.prepare(setup.Wanted(upstream, examples=False, replicas=[]))
        return Server.objects.get().hidden_engines

    vault_as("web")
    assert [engines_after_a_start(stated) for stated in (2, None, 4)] == [2, 2, 4]
