"""Reads and writes the multipart forms of the audio routes.

A form is split at its boundary in one call. Parsers that step through it in Python take seconds on a file that is
full of near misses of the boundary.
"""

import re
from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from typing import Any

from urllib3 import encode_multipart_formdata

from gateway.policy.errors import Refusal, bad_field
from gateway.series import Reason

MAX_PARTS = 64
MAX_TEXT_BYTES = 16 * 1024
_MAX_HEADER_BYTES = 2048
_BOUNDARY = re.compile(r"[ -~]{1,70}")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_FLAG_FIELDS = ("stream", "stream_include_usage", "stream_continuous_usage_stats", "use_beam_search")


def parse_form(raw: bytes, content_type: str) -> dict[str, Any]:
    """`file` is bytes, a name that ends in `[]` a list, and a flag a bool. Of any other name the last value wins."""
    header = Message()
    header["Content-Type"] = content_type[:_MAX_HEADER_BYTES]
    boundary = _parameter(header, "content-type", "boundary").rstrip()
    if header.get_content_type() != "multipart/form-data" or not _BOUNDARY.fullmatch(boundary):
        raise Refusal(415, Reason.BODY, "This route takes multipart/form-data, with the fields `model` and `file`.")
    _, *parts = (b"\r\n" + raw).split(b"\r\n--" + boundary.encode(), MAX_PARTS + 1)
    if not parts or not parts.pop().startswith(b"--"):
        raise Refusal(400, Reason.BODY, f"The form is cut off, or has more than {MAX_PARTS} parts.")
    form: dict[str, Any] = {}
    for name, content in map(_read_part, parts):
        if name == "file":
            form[name] = content
        elif name.endswith("[]"):
            form.setdefault(name, []).append(_text(name, content))
        else:
            text = _text(name, content)
            form[name] = _FLAGS.get(text.lower(), text) if name in _FLAG_FIELDS else text
    return form


def encode_form(form: dict[str, Any], content_type: str) -> bytes:
    """The caller's name for its file is left behind: vLLM tells the format from the content."""
    fields: list[tuple[str, Any]] = []
    for name, value in form.items():
        if type(value) is bytes:
            fields.append((name, ("audio", value, "application/octet-stream")))
        else:
            fields += [(name, str(item)) for item in (value if type(value) is list else [value])]
    return encode_multipart_formdata(fields, content_type.rpartition("boundary=")[2])[0]


def _read_part(part: bytes) -> tuple[str, bytes]:
    end = part.find(b"\r\n\r\n", 0, _MAX_HEADER_BYTES)
    headers = HeaderParser().parsestr(part[: max(end, 0)].lstrip().decode("latin-1"))
    if not (name := _parameter(headers, "content-disposition", "name")):
        raise Refusal(400, Reason.BODY, "Each part of the form needs a Content-Disposition with its name.")
    return name, part[end + 4 :]


def _parameter(headers: Message, header: str, name: str) -> str:
    """Empty if it is missing, or encoded in a way that the standard library fails on."""
    try:
        return collapse_rfc2231_value(headers.get_param(name, "", header))
    except (TypeError, ValueError):
        return ""


def _text(name: str, content: bytes) -> str:
    if len(content) <= MAX_TEXT_BYTES:
        try:
            return content.decode()
        except UnicodeError:
            pass
    raise bad_field(name[:40], f"must be UTF-8 text of at most {MAX_TEXT_BYTES:,} bytes. Only `file` may be a file.")
