import time


def wait_for(check, what=None, *, timeout=120, interval=0.05, ignoring=()):
    """Call `check` until it returns something true, and return that. Exceptions in `ignoring` mean "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := check():
                return last
        except ignoring as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or 'a condition'}. Last seen: {last!r}")
        time.sleep(interval)
