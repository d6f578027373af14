"""Files to import, and a client that imports them."""

import io
import zipfile

import openpyxl

from tenants.imports.files import read_file
from tenants.imports.table import read_table

HEADINGS = "slug,name,owner,sensitivity,models"


def lines(*rows):
    return "".join(f"{row}\n" for row in rows).encode()


def new(slug, *more):
    return ",".join([slug, slug.title(), "owner@saltern.test", "internal", "chat", *more])


def workbook(*rows, edit=lambda sheet: None):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(saved)
    return saved.getvalue()


def zipped(parts):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return saved.getvalue()


def rewritten(data, old, new, part="xl/worksheets/sheet1.xml"):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in parts[part]
    return zipped(parts | {part: parts[part].replace(old.encode(), new.encode())})


def table_of(data, **options):
    return read_table(read_file(data, **options))


class Importer:
    def __init__(self, client):
        self.client = client

    def send(self, data, query="", content_type="text/csv"):
        return self.client.post(f"/api/v1/tenants/import/?{query}", data, content_type=content_type)

    def run(self, data):
        """Preview and then import, and hold the preview to its word."""
        preview, real = self.send(data, "dry_run=1"), self.send(data)
        assert preview.status_code == real.status_code
        assert preview.json() | {"detail": "", "dry_run": False} == real.json() | {"detail": ""}
        return real.json()

    def errors(self, data):
        return {(error["row"], error["column"]): error["message"] for error in self.run(data)["errors"]}

    def export(self, query=""):
        response = self.client.get(f"/api/v1/tenants/export/?{query}")
        assert response.status_code == 200
        return b"".join(response.streaming_content)
