import gc
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.services", "tests.browser", "tests.cast", "tests.timeouts"]

# Container images often forbid writing bytecode. Each of the hundreds of processes that the tests start would then
# compile the project again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# With Django and every test module loaded, a full collection is a long pause. The default makes one far more often.
gc.set_threshold(50_000)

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


#: `--fast` leaves out the tests that use one of these fixtures: a whole stack, a browser, or something to install.
SLOW_FIXTURES = {"own_stack", "upgraded", "browser", "wheel", "nginx_binary", "litellm_installed"}


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Only the tests that need no whole stack, browser or install.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker takes all of tests/e2e, so that the shared stack starts once. It takes longest, so it goes first."""

    def lane(item):
        return "e2e" if item.path.parent.name == "e2e" else item.path.stem

    if config.option.fast:
        config.hook.pytest_deselected(items=[item for item in items if SLOW_FIXTURES.intersection(item.fixturenames)])
        items[:] = [item for item in items if SLOW_FIXTURES.isdisjoint(item.fixturenames)]
    for item in items:
        item.add_marker(pytest.mark.xdist_group(lane(item)))
    result = yield
    items.sort(key=lambda item: lane(item) != "e2e")
    return result
