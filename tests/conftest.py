import signal

from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.services", "tests.browser", "tests.cast"]

# The same examples on every run, and no deadline: a busy machine must not fail a test.
settings.register_profile(
    "saltern", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("saltern")

# A terminated run tears its fixtures down as after Ctrl-C, so it leaves no server behind.
signal.signal(signal.SIGTERM, signal.default_int_handler)
