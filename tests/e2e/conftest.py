from contextlib import ExitStack, contextmanager

import pytest

from tests.e2e.stack import Stack


@pytest.fixture(scope="session")
def own_stack(tmp_path_factory):
    """`with own_stack(*flags, env={...}) as stack` gives one that is not yet started, for a fixture of any scope."""

    @contextmanager
    def owning(*flags, **options):
        stack = Stack(tmp_path_factory.mktemp("stack"), *flags, **options)
        try:
            yield stack
        finally:
            stack.discard()

    return owning


@pytest.fixture
def new_stack(own_stack):
    """The same as a plain call, for the length of one test: `new_stack("--no-examples").start()`."""
    with ExitStack() as stacks:
        yield lambda *flags, **options: stacks.enter_context(own_stack(*flags, **options))


@pytest.fixture(scope="package")
def stack(own_stack):
    """Two gateways, the simulator and the first three examples. Shared: make your own tenants, and keep it working."""
    with own_stack("--gateways", "2", "--few-examples") as stack:
        yield stack.start()


@pytest.fixture
def signed_in(stack, new_page):
    """`signed_in("owner")` opens a page of the shared stack's portal, on which `goto` takes paths."""
    return lambda who, **options: stack.sign_in(new_page(base_url=stack.portal, **options), who)
