"""Reads `SALTERN_*` settings from the environment, for the gateway and the portal alike."""

import os
from pathlib import Path


class SettingError(Exception):
    """A setting is missing or unusable. The message names it."""


def setting(name: str, default: str | None = None) -> str:
    """The value of `SALTERN_<name>`, or the content of the file that `SALTERN_<name>_FILE` names."""
    variable = f"SALTERN_{name}"
    if path := os.environ.get(f"{variable}_FILE"):
        try:
            return Path(path).read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            raise SettingError(f"{variable}_FILE names {path}, which cannot be read as text: {error}") from None
    value = os.environ.get(variable) or default
    if value is None:
        raise SettingError(f"{variable} is not set. Set it, or set {variable}_FILE to a file that holds the value.")
    return value


def number(name: str, default: int) -> int:
    text = setting(name, str(default))
    if not text.isdecimal():
        raise SettingError(f"SALTERN_{name} must be a whole number, not {text!r}.")
    return int(text)


def flag(name: str, default: bool = False) -> bool:
    text = setting(name, str(default)).lower()
    if text not in {"true", "1", "yes", "on", "false", "0", "no", "off"}:
        raise SettingError(f"SALTERN_{name} must be true or false, not {text!r}.")
    return text in {"true", "1", "yes", "on"}


def items(name: str, default: str = "") -> list[str]:
    """A list separated by commas."""
    return [item.strip() for item in setting(name, default).split(",") if item.strip()]
