"""A pack's file in PostgreSQL, written and read one part at a time."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import IO

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from audit.errors import Conflict
from evidence.models import Pack, Part

#: Sending a part to PostgreSQL takes several times its size in memory.
PART_BYTES = 1 << 18


def store(pack: Pack, file: IO[bytes]) -> tuple[int, str]:
    """Replace whatever an earlier attempt left. Gives the file's size and SHA-256."""
    pack.parts.all().delete()
    file.seek(0)
    digest = hashlib.sha256()
    for number, content in enumerate(iter(partial(file.read, PART_BYTES), b"")):
        Part.objects.create(pack=pack, number=number, content=content)
        digest.update(content)
    return file.tell(), digest.hexdigest()


def download(pack: Pack) -> StreamingHttpResponse:
    if pack.is_unfinished:
        raise Conflict(f"The pack is not built yet. {pack.error or 'Try again in a few seconds.'}")
    if not pack.is_available:
        raise Conflict("The pack has no file: it failed, was removed, or is past its retention. Ask for a new one.")
    headers = {
        "Content-Disposition": content_disposition_header(True, pack.filename) or "",
        # With the length stated, an interrupted download shows as incomplete.
        "Content-Length": str(pack.size),
        "Cache-Control": "no-store",
    }
    return StreamingHttpResponse(_contents(pack), content_type="application/zip", headers=headers)


def delete_unwanted() -> None:
    Part.objects.filter(pack__status__in=[Pack.Status.REMOVED, Pack.Status.FAILED]).delete()


def _contents(pack: Pack) -> Iterator[bytes]:
    for pk in pack.parts.order_by("number").values_list("pk", flat=True):
        yield bytes(Part.objects.get(pk=pk).content)
