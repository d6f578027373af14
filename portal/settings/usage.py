import re
from pathlib import Path
from urllib.parse import urlsplit

from gateway.environment import SettingError, number, setting
from portal.settings.core import LOCAL_MODE


def _headers(text: str) -> dict[str, str]:
    pairs = [pair.strip() for pair in re.split(r"[,\n]", text) if pair.strip()]
    found = [match for pair in pairs if (match := re.fullmatch(r"([A-Za-z0-9_-]+) *[=:] *([!-~][ -~]*)", pair))]
    if len(found) < len(pairs):
        raise SettingError("SALTERN_PROMETHEUS_HEADERS must be Name=value pairs in ASCII, separated by commas.")
    return {match[1]: match[2] for match in found}


PROMETHEUS_URL = setting("PROMETHEUS_URL", "").rstrip("/")
PROMETHEUS_TOKEN = setting("PROMETHEUS_TOKEN", "")
PROMETHEUS_USER = setting("PROMETHEUS_USER", "")
PROMETHEUS_PASSWORD = setting("PROMETHEUS_PASSWORD", "")
PROMETHEUS_HEADERS = _headers(setting("PROMETHEUS_HEADERS", ""))
PROMETHEUS_CA = setting("PROMETHEUS_CA", "")
PROMETHEUS_TIMEOUT: float = max(number("PROMETHEUS_TIMEOUT", 8), 1)
PROMETHEUS_SCRAPE_SECONDS: float = max(number("PROMETHEUS_SCRAPE_SECONDS", 5 if LOCAL_MODE else 15), 1)

if PROMETHEUS_URL and urlsplit(PROMETHEUS_URL).scheme not in {"http", "https"}:
    raise SettingError("SALTERN_PROMETHEUS_URL must start with http:// or https://.")
if "@" in urlsplit(PROMETHEUS_URL).netloc:
    raise SettingError("Move the credentials in SALTERN_PROMETHEUS_URL to SALTERN_PROMETHEUS_USER and _PASSWORD.")
if PROMETHEUS_TOKEN and PROMETHEUS_USER:
    raise SettingError("Set either SALTERN_PROMETHEUS_TOKEN or SALTERN_PROMETHEUS_USER, not both.")
if not (PROMETHEUS_TOKEN.isascii() and PROMETHEUS_TOKEN.isprintable()):
    raise SettingError("SALTERN_PROMETHEUS_TOKEN must be one line of ASCII.")
if PROMETHEUS_CA and not Path(PROMETHEUS_CA).is_file():
    raise SettingError(f"SALTERN_PROMETHEUS_CA names {PROMETHEUS_CA}, which is not a file.")

#: How often alerts are looked for, and over how much of the latest traffic.
ALERT_SECONDS = max(number("ALERT_SECONDS", 10 if LOCAL_MODE else 60), 1)
ALERT_WINDOW_SECONDS = number("ALERT_WINDOW_SECONDS", 600)
if ALERT_WINDOW_SECONDS < 4 * PROMETHEUS_SCRAPE_SECONDS:
    raise SettingError("SALTERN_ALERT_WINDOW_SECONDS must be at least four times SALTERN_PROMETHEUS_SCRAPE_SECONDS.")

#: `lookup(slugs)` gives what each of these tenants has spent this month, for the pages that set budgets.
SPEND_LOOKUP = "usage.queries.spent_this_month"
