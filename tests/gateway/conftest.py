from contextlib import ExitStack, closing

import pytest
from aiohttp import web

from simulator import serve_in_thread
from tests.gateway.configs import SERVER_KEY, model, server, tenant
from tests.gateway.held_server import HeldServer, Pending
from tests.gateway.rig import rigged, store_the_cast


@pytest.fixture(scope="session")
def vault_access(vault_server):
    store_the_cast(vault_server)
    return vault_server.access("gateway")


@pytest.fixture
def sim():
    """The simulated vLLM, which records what reaches it."""
    with serve_in_thread(key=SERVER_KEY, record=True) as simulator:
        yield simulator


@pytest.fixture
def shared(sim):
    """Builds the simulator's entry in the config."""

    def build(*urls, price=None, routes=None, **fields):
        given = {name: value for name, value in (("price", price), ("routes", routes)) if value is not None}
        names = {"chat": "sim-chat", "embed": "sim-embed", "other": "sim-large"}
        models = [model(name, upstream_name=served, **given) for name, served in names.items()]
        return server(*(urls or [sim.url]), **{"models": models} | fields)

    return build


@pytest.fixture
def rig(tmp_path, empty_redis_url, vault_access, shared):
    with rigged(tmp_path, empty_redis_url, vault_access) as rig:
        rig.portal.change([tenant("a"), tenant("b")], [shared()])
        yield rig


@pytest.fixture
def gateway(rig):
    return rig.start()


@pytest.fixture
def held_server(rig):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(HeldServer(rig)))


@pytest.fixture
def send(rig):
    """Sends some requests with a key, and returns without waiting for their replies."""
    with ExitStack() as stack:

        def send(gateway, name, count=1, **fields):
            return [stack.enter_context(closing(Pending(gateway, name, **fields))) for _ in range(count)]

        yield send


@pytest.fixture
def mock_server(rig):
    """Starts a server that answers with a handler, and returns its URL."""
    runners = []

    async def start(handler):
        runners.append(web.ServerRunner(web.Server(handler, handler_cancellation=True)))
        await runners[-1].setup()
        await web.TCPSite(runners[-1], "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runners[-1].addresses[0][1]}"

    yield lambda handler: rig.run(start(handler))
    for runner in runners:
        rig.run(runner.cleanup())
