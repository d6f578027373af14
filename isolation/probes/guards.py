"""The checks of what a gateway keeps back on an open route: salts, other models, and requests over a limit.

Each is made only after a request on the same route has been served, which is its control.
"""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from gateway.policy.replies import REDACTED
from isolation.probes.client import Client, Reply, Sender, Target, Unanswered, fields_for
from isolation.probes.findings import Check, Finding, Outcome

#: An error may shorten a long value. This many characters of a salt are too many to be there by chance.
FRAGMENT = 12
#: Finds a salt that the gateway derived, which the check cannot know.
_QUOTED_SALT = re.compile(r"cache_salt\W{1,8}[A-Za-z0-9_-]{20,}")

#: A limit of one a minute lets one request through. A second might be let through by a replica without Redis.
ATTEMPTS = 3
_WITHIN_A_MINUTE = 50


def salt_secrecy(client: Client, sender: Sender, target: Target, salt: str) -> Finding:
    """`salt` is the probe tenant's own, made for this run. It guards nothing but random words."""
    valid = fields_for(target.route, "probe")
    prompt_field = next(iter(valid))
    provocations: dict[str, dict[str, Any]] = {
        "a missing field": {name: value for name, value in valid.items() if name != prompt_field},
        "a field of the wrong type": valid | {prompt_field: {"probe": True}},
    }
    if target.route in ("chat", "completions"):
        provocations["stream options without a stream"] = valid | {"stream_options": {"include_usage": True}}
    replies = {name: client.post(sender, target, fields) for name, fields in provocations.items()}
    evidence = {"answers": [f"{name}: {reply}" for name, reply in replies.items()]}

    if revealing := [name for name, reply in replies.items() if _reveals(reply, salt)]:
        summary = f"The reply to a request with {revealing[0]} held the tenant's salt."
        remedy = "Take this gateway out of service, then rotate the salt of every tenant that has used the route."
        return Finding(Check.SALT_SECRECY, Outcome.FAILED, summary, remedy, evidence=evidence)
    if unreached := [reply for reply in replies.values() if reply.status in (401, 429, 502, 503, 504)]:
        raise Unanswered(f"A probe was answered with {unreached[0]}.")
    errors = [reply for reply in replies.values() if reply.status >= 400 and not reply.refusal]
    if not errors:
        summary = "No malformed request drew an error from the server, so there was none to read."
        return Finding(Check.SALT_SECRECY, Outcome.NOT_APPLICABLE, summary, evidence=evidence)
    if any(REDACTED in reply.body for reply in errors):
        summary = "The server quotes the salt in its errors, and the gateway cut it out."
        remedy = "Upgrade to vLLM 0.30.0 or later: the server's own log may hold these errors."
        return Finding(Check.SALT_SECRECY, Outcome.PASSED, summary, remedy, evidence=evidence)
    return Finding(Check.SALT_SECRECY, Outcome.PASSED, "No provoked error held the salt.", evidence=evidence)


def model_allowlist(client: Client, strangers: Mapping[str, Sender], target: Target) -> Finding:
    """`strangers` are senders that may not use the model, by what keeps each from it."""
    fields = fields_for(target.route, "probe")
    replies = {name: client.post(sender, target, fields) for name, sender in strangers.items()}
    evidence = {"answers": [f"{name}: {reply}" for name, reply in replies.items()]}
    if served := [name for name, reply in replies.items() if reply.status == 200]:
        remedy = "Take this gateway out of service: it does not hold callers to their allowlists."
        summary = f"The model was served to {served[0]}."
        return Finding(Check.MODEL_ALLOWLIST, Outcome.FAILED, summary, remedy, evidence=evidence)
    if unclear := [reply for reply in replies.values() if reply.refusal != "model"]:
        raise Unanswered(f"A request for a model off the list was answered with {unclear[0]}.")
    summary = "The model was refused to a tenant, and to a key, that do not have it on their list."
    return Finding(Check.MODEL_ALLOWLIST, Outcome.PASSED, summary, evidence=evidence)


def limits(client: Client, limited: Mapping[str, Sender], target: Target) -> Finding:
    """`limited` are senders with next to nothing of one limit, by the name that the gateway gives that limit."""
    replies = {limit: _exhaust(client, sender, target) for limit, sender in limited.items()}
    evidence = {"answers": [f"{limit}: {', '.join(map(str, answers))}" for limit, answers in replies.items()]}
    if unheeded := [limit for limit, answers in replies.items() if answers[-1].status == 200]:
        summary = f"{ATTEMPTS} requests in a row were served to a key that was over its limit of {unheeded[0]}."
        remedy = "Take this gateway out of service: one tenant can use up the server."
        return Finding(Check.LIMITS, Outcome.FAILED, summary, remedy, evidence=evidence)
    for limit, answers in replies.items():
        if (answers[-1].status, answers[-1].refusal) != (429, limit):
            raise Unanswered(f"A request over the limit of {limit} was answered with {answers[-1]}.")
    summary = "Keys over their request, token, concurrency and spending limits were throttled."
    return Finding(Check.LIMITS, Outcome.PASSED, summary, evidence=evidence)


def _exhaust(client: Client, sender: Sender, target: Target) -> Sequence[Reply]:
    replies, started = [], time.monotonic()
    for _ in range(ATTEMPTS):
        replies.append(client.post(sender, target, fields_for(target.route, "a probe of the limits")))
        if replies[-1].status != 200:
            return replies
    if time.monotonic() - started > _WITHIN_A_MINUTE:
        raise Unanswered("The server was too slow for a limit per minute to be reached.")
    return replies


def _reveals(reply: Reply, salt: str) -> bool:
    text = reply.body.decode(errors="replace") + reply.headers
    fragments = (salt[start : start + FRAGMENT] for start in range(len(salt) - FRAGMENT + 1))
    return any(fragment in text for fragment in fragments) or _QUOTED_SALT.search(text) is not None
