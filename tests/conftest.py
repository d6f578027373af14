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


#: A test is slow if it is marked so or uses one of these: a whole stack, a browser, or something to install.
SLOW_FIXTURES = {"own_stack", "upgraded", "bench", "cluster", "browser", "wheel", "nginx_binary", "litellm_installed"}


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Only the tests that need no whole stack, browser or install.")


def is_slow(item):
    return bool(SLOW_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("slow"))


def shares_the_stack(item):
    """A file with a `stack` of its own defines that fixture itself."""
    return item.path.parent.name == "e2e" and "stack" in item.fixturenames and not hasattr(item.module, "stack")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each file goes to one worker, and so do the files that share the stack or the release, so nothing starts twice.

    Slow files go first, which leaves the short ones to even the workers out. The shared stack comes last in tests/e2e,
    so it stops as soon as its tests are done.
    """
    if config.option.fast:
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]
    sharing = {item.path for item in items if shares_the_stack(item)}
    slow = {item.path for item in items if is_slow(item)}
    for item in items:
        lane = "stack" if item.path in sharing else f"{item.path.parent.name}.{item.path.stem}"
        lane = item.path.parent.name if item.path.parent.name in ("upgrade", "kubernetes") else lane
        item.add_marker(pytest.mark.xdist_group(lane))
    result = yield
    items.sort(key=lambda item: (item.path.parent.name != "e2e", item.path in sharing, item.path not in slow))
    return result
