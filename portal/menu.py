"""The main menu. A group starts open for the roles that work in it, and for anyone who is on one of its pages."""

from dataclasses import dataclass

from django.urls import reverse

from tenants.models import Person, Role


@dataclass(frozen=True)
class Entry:
    label: str
    route: str
    staff_only: bool = False


@dataclass(frozen=True)
class Group:
    #: The group without a label is always shown.
    label: str
    open_for: tuple[Role, ...]
    entries: tuple[Entry, ...]


MENU = (
    Group(
        "",
        (),
        (
            Entry("Overview", "overview"),
            Entry("Approvals", "tenants:approvals"),
            Entry("Tenants", "tenants:tenants"),
            Entry("Catalogue", "tenants:catalogue"),
        ),
    ),
    Group(
        "Platform",
        (Role.OPERATOR,),
        (
            Entry("Servers", "tenants:servers", staff_only=True),
            Entry("Models", "tenants:models", staff_only=True),
            Entry("Gateways", "rollout:gateways", staff_only=True),
            Entry("Load tests", "isolation:load-tests", staff_only=True),
        ),
    ),
    Group(
        "Usage",
        (Role.OPERATOR,),
        (
            Entry("Alerts", "usage:alerts"),
            Entry("Fleet load", "usage:fleet", staff_only=True),
            Entry("Chargeback", "usage:statement"),
        ),
    ),
    Group(
        "Security",
        (Role.SECURITY,),
        (
            Entry("Rotations", "rotation:rotations"),
            Entry("Isolation", "isolation:board", staff_only=True),
            Entry("Statements", "evidence:statements", staff_only=True),
        ),
    ),
    Group(
        "Access",
        (Role.SECURITY,),
        (
            Entry("People", "tenants:people", staff_only=True),
            Entry("Duties", "tenants:duties", staff_only=True),
            Entry("Policy and groups", "tenants:policy", staff_only=True),
        ),
    ),
    Group(
        "Records",
        (Role.AUDITOR,),
        (
            Entry("Changes", "audit:changes"),
            Entry("Evidence", "evidence:packs"),
            Entry("Notices", "notices:outbox"),
        ),
    ),
)


@dataclass(frozen=True)
class Link:
    label: str
    url: str
    is_current: bool


@dataclass(frozen=True)
class Section:
    label: str
    links: list[Link]
    is_open: bool


def menu_for(viewer: Person, path: str) -> list[Section]:
    """Someone without a role has so few entries that they get them as one list."""
    urls = {entry: reverse(entry.route) for group in MENU for entry in group.entries}
    above = (url for url in urls.values() if url == path or (url != "/" and path.startswith(url)))
    current = max(above, key=len, default="")
    sections = []
    for group in MENU:
        entries = [entry for entry in group.entries if viewer.sees_all or not entry.staff_only]
        links = [Link(entry.label, urls[entry], urls[entry] == current) for entry in entries]
        is_open = any(link.is_current for link in links) or not set(group.open_for).isdisjoint(viewer.roles)
        sections.append(Section(group.label, links, is_open))
    return sections if viewer.sees_all else [Section("", [link for part in sections for link in part.links], True)]
