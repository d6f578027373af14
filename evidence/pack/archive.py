"""Writes the data files and the report into a ZIP archive, a row at a time."""

import hashlib
import json
import stat
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from django.conf import settings
from django.db.models import Model
from django.utils import timezone
from msgspec import structs

from evidence.manifest import DISCLAIMER, FORMAT, KIND, File, Manifest
from evidence.pack import report
from evidence.pack.discretion import Discretion
from evidence.pack.scope import Scope
from web.spreadsheets import csv_chunks


def write_contents(archive: ZipFile, scope: Scope) -> Manifest:
    """Everything but the manifest, which is given back to be signed."""
    pack = scope.pack
    discretion = Discretion(scope.tenant, pack.requested_by) if scope.tenant else None
    digest = report.Digest(scope)
    files = []
    for excerpt in digest.excerpts.values():
        content = (chunk.encode() for chunk in csv_chunks(excerpt.columns, _cells(excerpt, scope, discretion)))
        files.append(structs.replace(write_file(archive, excerpt.table.name, content), rows=excerpt.count))
    files.append(write_file(archive, report.NAME, [digest.render(files).encode()]))
    return Manifest(
        kind=KIND,
        format=FORMAT,
        id=str(pack.id),
        portal=settings.PORTAL_URL,
        tenant=pack.tenant_slug or None,
        since=pack.since,
        until=pack.until,
        time_zone=timezone.get_current_timezone_name(),
        taken_at=scope.taken_at,
        gaps=digest.gaps.count,
        disclaimer=DISCLAIMER,
        files=files,
    )


def write_file(archive: ZipFile, name: str, pieces: Iterable[bytes]) -> File:
    info = ZipInfo(name, timezone.localtime().timetuple()[:6])
    info.compress_type, info.external_attr = ZIP_DEFLATED, (stat.S_IFREG | 0o644) << 16
    digest = hashlib.sha256()
    # The size is not known beforehand, and change records can pass the 2 GB of a plain entry.
    with archive.open(info, "w", force_zip64=True) as member:
        for piece in pieces:
            member.write(piece)
            digest.update(piece)
    return File(name, info.file_size, digest.hexdigest())


def _cells(excerpt: report.Excerpt, scope: Scope, discretion: Discretion | None) -> Iterator[list[Any]]:
    for source in excerpt.table.rows(scope):
        row = {column: _plain(source[column]) for column in excerpt.columns}
        row = discretion(row) if discretion else row
        excerpt.add(row)
        yield [_cell(value) for value in row.values()]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Model) else value


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat()
    return json.dumps(value, ensure_ascii=False, sort_keys=True) if isinstance(value, bool | dict | list) else value
