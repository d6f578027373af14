"""A real Chromium for page tests, started when first asked for."""

import asyncio
import functools
import inspect

import pytest

from tests.polling import TIMEOUT

TIMEOUT_MS = TIMEOUT * 1000
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Each new window would spend a second on its address bar. This flag replaces Playwright's, so it repeats those.
QUIET.append(
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,"
    "LensOverlay,MediaRouter,PaintHolding,ThirdPartyStoragePartitioning,AvoidCorsURLLoaderRestartOnRedirect,"
    "OptimizationHints,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch"
)


def confine_event_loop(patch):
    """Let Playwright's event loop count as running only inside a Playwright call.

    Its synchronous API leaves the loop marked as running between calls. Django then refuses queries, or makes them on
    a second connection outside the test's transaction, and pytest-asyncio cannot start a loop of its own.
    """
    from playwright._impl._sync_base import EventContextManager, EventInfo, SyncBase

    loop = asyncio.get_running_loop()
    asyncio._set_running_loop(None)

    def confined(function):
        @functools.wraps(function)
        def call(*args, **kwargs):
            __tracebackhide__ = True
            outer = asyncio._get_running_loop()
            asyncio._set_running_loop(loop)
            try:
                return function(*args, **kwargs)
            finally:
                asyncio._set_running_loop(outer)

        return call

    classes = [SyncBase, EventContextManager]
    for cls in classes:
        classes.extend(cls.__subclasses__())
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member):
                patch.setattr(cls, name, confined(member))
    patch.setattr(EventInfo, "value", property(confined(EventInfo.value.fget)))
    return confined


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import expect, sync_playwright

    from tests import chromium

    expect.set_options(timeout=TIMEOUT_MS)
    with pytest.MonkeyPatch.context() as patch:
        playwright = sync_playwright().start()
        confined = confine_event_loop(patch)
        try:
            program = chromium.find(playwright) or pytest.fail(chromium.MISSING, pytrace=False)
            with playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
                yield browser
        finally:
            confined(playwright.stop)()


@pytest.fixture
def new_page(browser):
    """Opens pages that share no cookies, one for each person in a test. Takes the options of `new_context`."""
    contexts = []

    def open_page(**options):
        context = browser.new_context(**{"viewport": {"width": 1280, "height": 800}, **options})
        context.set_default_timeout(TIMEOUT_MS)
        contexts.append(context)
        return context.new_page()

    yield open_page
    for context in contexts:
        context.close()


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def page_as(cast, live_server, new_page):
    """`page_as(person)` opens a page of this process's portal, on which `goto` takes paths."""

    def open_page(person, **options):
        page, cookies = new_page(base_url=live_server.url, **options), cast.browser(person).cookies.values()
        page.context.add_cookies([{"name": each.key, "value": each.value, "url": live_server.url} for each in cookies])
        return page

    return open_page
