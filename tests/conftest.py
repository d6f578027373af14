import signal

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.services", "tests.browser", "tests.cast"]

# The same examples on every run, and no deadline: a busy machine must not fail a test.
settings.register_profile(
    "saltern", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("saltern")

# A terminated run tears its fixtures down as after Ctrl-C, so it leaves no server behind.
signal.signal(signal.SIGTERM, signal.default_int_handler)
# Under nohup the stacks would inherit a deaf ear for SIGHUP, which a test sends them. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all of tests/e2e, so that the shared stack starts once. It takes longest, so it goes first."""

    def lane(item):
        return "e2e" if item.path.parent.name == "e2e" else item.path.stem

    for item in items:
        item.add_marker(pytest.mark.xdist_group(lane(item)))
    result = yield
    items.sort(key=lambda item: lane(item) != "e2e")
    return result
