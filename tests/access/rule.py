from collections.abc import Callable
from dataclasses import dataclass

STAFF = frozenset({"operator", "security", "auditor"})
ADMINS = frozenset({"operator", "security"})
#: Of the tenant that a route is called for: `owner` owns it, `member` belongs to it, and `outsider` owns another.
INSIDERS = STAFF | {"owner", "member"}
MANAGERS = ADMINS | {"owner"}
SIGNED_IN = INSIDERS | {"outsider"}
ANYONE = SIGNED_IN | {"anonymous", "gateway"}

REASON = {"reason": "Because a test says so"}


@dataclass(frozen=True)
class Rule:
    """`args`, `body` and `prepare` take the world and a tenant. What `prepare` does is undone after the call."""

    method: str
    route: str
    who: frozenset | set
    args: Callable = lambda world, tenant: []
    body: Callable | dict | None = None
    prepare: Callable = lambda world, tenant: None
    #: For a write that leaves no change record: why it is not a change.
    unrecorded: str = ""
    #: What those who may use it get, if that is an error status.
    status: int | None = None
    #: Passed to the test client, such as a `content_type`.
    options: dict | None = None

    def __str__(self):
        return f"{self.method} {self.route}"


def slug(world, tenant):
    return [tenant.slug]


def form(route, who, args=Rule.args, body=REASON, **options):
    """The two rules of a page that shows a form and takes it back."""
    prepare = options.get("prepare", Rule.prepare)
    return [Rule("GET", route, who, args, prepare=prepare), Rule("POST", route, who, args, body, **options)]
