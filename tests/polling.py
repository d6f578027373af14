import time

#: For whatever a test waits for. It only ends a test that would hang, so it is far above what a busy machine needs.
TIMEOUT = 600


def wait_for(check, what=None, *, timeout=TIMEOUT, interval=None, ignoring=()):
    """Call `check` until it returns something true, and return that. Exceptions in `ignoring` mean "not yet".

    Without an `interval` the pauses grow up to a second, since a check takes CPU time from the work that it waits for.
    """
    __tracebackhide__ = True
    began = time.monotonic()
    while True:
        try:
            if last := check():
                return last
        except ignoring as error:
            last = error
        if (waited := time.monotonic() - began) > timeout:
            raise AssertionError(f"Waited {timeout} s for {what or 'a condition'}. Last seen: {last!r}")
        time.sleep(min(0.02 + waited / 4, 1) if interval is None else interval)
