import pytest
import requests

from simulator import serve_in_thread
from tests.simulator.calls import KEY, bodies


@pytest.fixture
def sim():
    with serve_in_thread(key=KEY, record=True) as simulator:
        yield simulator


@pytest.fixture
def post(sim):
    """Send a small valid request to a route, with these fields added or replaced."""

    def send(path, text="Hello", **fields):
        body = bodies(text).get(path, {}) | fields
        headers = {"Authorization": f"Bearer {KEY}"}
        return requests.post(sim.url + path, json=body, headers=headers, stream=bool(body.get("stream")), timeout=30)

    return send
