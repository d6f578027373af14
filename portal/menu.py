"""The main menu. A group starts open for the roles that work in it, and for anyone who is on one of its pages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from django.urls import resolve, reverse

from tenants.models import Person, Role

#: Each group's links, with the names of their URLs. The group without a label is always shown.
MENU = {
    "": {
        "Overview": "overview",
        "Approvals": "tenants:approvals",
        "Tenants": "tenants:tenants",
        "Catalogue": "tenants:catalogue",
    },
    "Platform": {
        "Servers": "tenants:servers",
        "Models": "tenants:models",
        "Gateways": "rollout:gateways",
        "Load tests": "isolation:load-tests",
    },
    "Usage": {"Alerts": "usage:alerts", "Fleet load": "usage:fleet", "Chargeback": "usage:statement"},
    "Security": {
        "Rotations": "rotation:rotations",
        "Isolation": "isolation:board",
        "Statements": "evidence:statements",
    },
    "Access": {"People": "tenants:people", "Duties": "tenants:duties", "Policy and groups": "tenants:policy"},
    "Records": {"Changes": "audit:changes", "Evidence": "evidence:packs", "Notices": "notices:outbox"},
}
OPEN_FOR = {Role.OPERATOR: ("Platform", "Usage"), Role.SECURITY: ("Security", "Access"), Role.AUDITOR: ("Records",)}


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
    """The pages that the viewer may open. Someone without a role has so few that they get them as one list."""
    urls = {route: reverse(route) for routes in MENU.values() for route in routes.values()}
    above = (url for url in urls.values() if url == path or (url != "/" and path.startswith(url)))
    current = max(above, key=len, default="")
    sections = []
    for group, routes in MENU.items():
        shown = {label: urls[route] for label, route in routes.items() if _rule_of(urls[route])(viewer)}
        links = [Link(label, url, url == current) for label, url in shown.items()]
        is_open = current in shown.values() or any(group in OPEN_FOR[role] for role in viewer.roles)
        sections.append(Section(group, links, is_open))
    return sections if viewer.sees_all else [Section("", [link for part in sections for link in part.links], True)]


@cache
def _rule_of(url: str) -> Callable[[Person], bool]:
    return getattr(resolve(url).func, "permission", None) or (lambda viewer: True)
