import gc
import os
import signal
import sys

import _pytest.main
import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.services", "tests.browser", "tests.cast", "tests.timeouts"]

# Container images often forbid writing bytecode. Each of the hundreds of processes that the tests start would then
# compile the project again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# With Django and every test module loaded, a full collection is a long pause. The default makes one far more often.
gc.set_threshold(50_000)
# CPython keeps frames in blocks of 16 KB, which it maps and unmaps whenever a call crosses an edge: under pytest and
# Django, thousands of times a second. A large frame at the bottom gets a block with room for all the others.
_pytest.main._main.__code__ = _pytest.main._main.__code__.replace(co_stacksize=2**16)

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


#: A whole stack, a browser, or something to install.
SLOW_FIXTURES = {"own_stack", "release", "bench", "cluster", "browser", "wheel", "nginx_binary", "litellm_installed"}

#: The fixtures that start a whole stack, by the lane that their files run in.
STACK_LANES = {"checkout": {"own_stack"}, "installed": {"wheel", "release", "cluster"}}


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Leave out the slow tests. CONTRIBUTING.md says which.")


def has_slow_fixture(item):
    return not SLOW_FIXTURES.isdisjoint(item.fixturenames)


def is_slow(item):
    return has_slow_fixture(item) or bool(item.get_closest_marker("slow"))


def uses_database(item):
    return "django_db_setup" in item.fixturenames or bool(item.get_closest_marker("django_db"))


def fast_among(items):
    """A test that uses the database fills it again for each of its cases, so only the first is kept."""
    fast = {}
    for item in items:
        if not is_slow(item):
            fast.setdefault((item.path, item.originalname) if uses_database(item) else item, item)
    return list(fast.values())


def shares_the_stack(item):
    """A file with a `stack` of its own defines that fixture itself."""
    return item.path.parent.name == "e2e" and "stack" in item.fixturenames and not hasattr(item.module, "stack")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each file goes to one worker, so nothing starts twice. Whole stacks take turns in two lanes: more at once starve
    each other on two cores, and spend most of their time on polling.

    While the stacks run, the other workers take the files that only compute. Those that wait for a gateway or time a
    server come next, and those without a database last. In each part slow files go first, which leaves the short ones
    to even the workers out. The shared stack comes last in tests/e2e, so it stops as soon as its tests are done.
    """
    if config.option.fast:
        fast = fast_among(items)
        config.hook.pytest_deselected(items=list(set(items).difference(fast)))
        items[:] = fast

    def files(where):
        return {item.path for item in items if where(item)}

    sharing, slowest, slow, database = map(files, (shares_the_stack, has_slow_fixture, is_slow, uses_database))
    waiting = files(lambda item: "bench" in item.fixturenames)
    lanes = {item.path: lane for item in items for lane, names in STACK_LANES.items() if names & {*item.fixturenames}}
    for item in items:
        lane = lanes.get(item.path, f"{item.path.parent.name}.{item.path.stem}")
        item.add_marker(pytest.mark.xdist_group(lane))
    result = yield
    items.sort(key=lambda item: (item.path not in slowest, item.path not in slow))
    items.sort(key=lambda item: () if item.path in lanes else (item.path not in database, item.path in waiting))
    items.sort(key=lambda item: (item.path.parent.name != "e2e", item.path in sharing))
    return result


def pytest_collection_finish():
    """What is loaded by now stays, so the garbage collector need not look at it again."""
    gc.freeze()
