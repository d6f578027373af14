"""One request, from its first byte to its log line."""

import random
import time

from gateway.limits.limiter import Reservation
from gateway.policy.errors import RequestError
from gateway.policy.fence import Call
from gateway.policy.register import Caller
from gateway.policy.tokens import Tokens
from gateway.series import Outcome, Reason


class Visit:
    """Filled in as the request gets further. One that is given no other ending was abandoned by its caller."""

    caller: Caller | None = None
    #: The number of the config version that decided it.
    version: int | None = None
    #: Only ever a model that the caller may use, so that it is safe as a label and in a log.
    model = ""
    sent_salt = False
    call: Call | None = None
    reservation: Reservation | None = None
    tokens: Tokens | None = None
    first_token: float | None = None
    status = 499
    outcome = Outcome.CANCELLED
    reason: Reason | None = None

    def __init__(self, route: str) -> None:
        #: A name from `ROUTES`, `models`, or empty for any other path.
        self.route = route
        self.id = f"req_{random.getrandbits(96):024x}"
        self._started = time.perf_counter()

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def succeed(self) -> None:
        self.status, self.outcome = 200, Outcome.OK

    def fail(self, error: RequestError) -> None:
        self.status, self.outcome, self.reason = error.status, error.outcome, error.reason
