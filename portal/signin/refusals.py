class Refused(Exception):
    """A sign-in that cannot go on. The person reads all of it, so it never holds a token, a code or a secret."""

    status = 403

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem)
        self.problem, self.advice = problem, advice


class NotAdmitted(Refused):
    """The provider vouched for someone whom Saltern does not let in. Another account might do."""


class ProviderFault(Refused):
    """The provider is away, or is not set up to match the portal."""

    status = 503

    def __init__(self, problem: str) -> None:
        advice = "Try again shortly. If it lasts, show this to whoever runs Saltern: they can let you in without the "
        super().__init__(problem, advice + "provider, with the command “saltern recover”.")
