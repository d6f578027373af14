"""How soon a first start shows its examples, and that a restart brings them back.

python -m pytest -s tests/benchmarks/first_look.py
"""

import time

from tests.e2e.conftest import own_stack  # noqa: F401
from tests.polling import wait_for


def test_the_examples_come_alive(own_stack):  # noqa: F811
    with own_stack() as stack:
        began = time.monotonic()
        operator = stack.start().api("operator")

        def reached(what, condition):
            wait_for(condition, what, timeout=180, interval=0.5)
            print(f"\n{time.monotonic() - began:5.1f} s: {what}", end="")

        def live():
            return len(operator.list("tenants/", status="live"))

        def has_closed_one_route():
            (model,) = operator.get("servers/example-leaky/")["models"]
            return model["open_routes"] == ["chat", "completions"] and operator.list("checks/", status="failed")

        def requests():
            return operator.get("tenants/hr-cases/usage/")["requests"]

        reached("the first examples are live", lambda: live() >= 2)
        reached("seven are live, and one waits", lambda: live() == 7)
        reached("the route that leaks is closed", has_closed_one_route)
        reached("the dedicated server has traffic", requests)

        stack.stop()
        began = time.monotonic()
        stack.start()
        before = requests()
        reached("traffic after a restart", lambda: requests() > before + 1)
        assert len(operator.list("tenants/")) == 8
        assert "left out" not in stack.output
