class Refused(Exception):
    """A failed sign-in. The person reads all of it, so it never holds a token, a code or a secret."""

    status = 403

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem)
        self.problem, self.advice = problem, advice


class NotAdmitted(Refused):
    """The provider authenticated someone who has no access to Saltern. Another account might work."""


class ProviderFault(Refused):
    """The provider is unreachable, or is not set up to match the portal."""

    status = 503

    def __init__(self, problem: str) -> None:
        advice = (
            "Try again shortly. If it lasts, show this to Saltern's administrator, who can sign you in without the "
        )
        super().__init__(problem, advice + "provider, with the command “saltern recover”.")
