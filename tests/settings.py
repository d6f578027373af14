"""Settings for tests in this process. Fixtures point them at the real services that they start."""

import os
from unittest.mock import patch

with patch.dict(
    os.environ,
    SALTERN_MODE="local",
    SALTERN_SECRET_KEY="for the tests alone",
    SALTERN_PORTAL_URL="http://testserver",
    SALTERN_DATABASE_URL="postgres://saltern@%2Fset-by-a-fixture/saltern",
    # No worker listens here: these tests call the reconcilers themselves. Those in tests/e2e use real queues.
    SALTERN_BROKER_URL="memory://",
    # A test is one long transaction, which may rest for as long as it likes.
    SALTERN_WRITER_IDLE_SECONDS="0",
    SALTERN_LIMITS_URL="unix:///set-by-a-fixture",
    # Long enough for the busiest machine. A test of one of these limits sets its own.
    SALTERN_API_REQUESTS_PER_MINUTE="1000000",
    SALTERN_JOB_LOCK_SECONDS="600",
    SALTERN_OIDC_TIMEOUT_SECONDS="60",
    SALTERN_PROMETHEUS_TIMEOUT="60",
    SALTERN_REPLICA_SILENCE_SECONDS="600",
    SALTERN_ROTATION_STALL_SECONDS="600",
):
    from portal.settings import *  # noqa: F403

EMAIL_TIMEOUT = WEBHOOK_TIMEOUT = 60
DATABASES["default"]["OPTIONS"]["connect_timeout"] = 60  # noqa: F405

# Otherwise every new test client lists all static files.
WHITENOISE_AUTOREFRESH = True
