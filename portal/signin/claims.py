"""Reads who someone is, and their groups, from claims whose signature has been checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from portal.signin.refusals import Refused

Claims = Mapping[str, Any]


@dataclass(frozen=True)
class Groups:
    names: frozenset[str] = frozenset()
    problem: str = ""
    """Why the groups could not be read. There are then no names."""
    remark: str = ""
    """What may explain it, if the person gets less than they expect."""


@dataclass(frozen=True)
class Identity:
    issuer: str
    subject: str
    address: str
    """Empty unless the provider has verified it, or it comes from the claim that the operator trusts."""
    name: str
    groups: Groups


def identity_from(id_token: Claims, userinfo: Claims) -> Identity:
    """The ID token comes first: Entra ID puts groups there alone."""
    subject = id_token["sub"]
    if not (0 < len(subject) <= 255 and subject.isprintable()):
        raise Refused("The provider's ID for your account is unusable.", "Show this to Saltern's administrator.")
    name = id_token.get("name") or userinfo.get("name")
    return Identity(
        issuer=id_token["iss"],
        subject=subject,
        address=address_in(id_token) or address_in(userinfo),
        name="".join(filter(str.isprintable, name)).strip()[:200] if isinstance(name, str) else "",
        groups=groups_in(id_token if _has_groups_claim(id_token) else userinfo),
    )


def is_complete(id_token: Claims) -> bool:
    """Whether userinfo could add nothing that decides access."""
    return bool(address_in(id_token)) and (_has_groups_claim(id_token) or not groups_are_mapped())


def groups_are_mapped() -> bool:
    mappings = [*settings.OIDC_ROLE_GROUPS.values(), settings.OIDC_TENANT_GROUPS, settings.OIDC_TENANT_GROUP_PREFIX]
    mappings.append(settings.OIDC_ADMITTED_GROUPS)
    return any(mappings)


def address_in(claims: Claims) -> str:
    if trusted := settings.OIDC_TRUSTED_EMAIL_CLAIM:
        address = _claim(claims, trusted)
    else:
        # Some providers send the flag as text, and the text "false" is not false.
        verified = claims.get("email_verified")
        address = claims.get("email") if verified is True or verified == "true" else None
    # Lower-casing maps some other scripts' letters onto ASCII ones, and so onto other people's addresses.
    if not isinstance(address, str) or not address.isascii() or not address.isprintable() or len(address) > 254:
        return ""
    try:
        validate_email(address := address.strip().lower())
    except ValidationError:
        return ""
    return address


def groups_in(claims: Claims) -> Groups:
    if not groups_are_mapped():
        return Groups()
    claim = settings.OIDC_GROUPS_CLAIM
    if _has_groups_overage(claims):
        return Groups(
            problem="You are in so many groups that the provider left them out. "
            "Its administrator can have it send only the groups assigned to Saltern."
        )
    match _claim(claims, claim):
        case None:
            return Groups(remark=f"The provider sent no claim called “{claim}”.")
        case str(name):
            # Splitting it would read the group "former security" as the group "security".
            remark = f"The claim “{claim}” is one text, not a list, so it was read as one group."
            return Groups(frozenset([name] if name else []), remark=remark if name else "")
        case list(names) if all(isinstance(name, str) for name in names):
            return Groups(frozenset(names))
    return Groups(problem=f"The provider's claim “{claim}” is neither a name nor a list of names.")


def _has_groups_claim(claims: Claims) -> bool:
    return _claim(claims, settings.OIDC_GROUPS_CLAIM) is not None or _has_groups_overage(claims)


def _has_groups_overage(claims: Claims) -> bool:
    """Entra ID replaces too long a list with a pointer to its own API, or with a flag."""
    elsewhere, claim = claims.get("_claim_names"), settings.OIDC_GROUPS_CLAIM
    flagged = claim == "groups" and claims.get("hasgroups") in (True, "true")
    return flagged or (isinstance(elsewhere, dict) and claim in elsewhere)


def _claim(claims: Claims, name: str) -> Any:
    """A claim by its whole name, which may be a URL, or else by a path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    return value
