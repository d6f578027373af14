from django.core.files.uploadedfile import SimpleUploadedFile

from tenants.imports import previews
from tenants.imports.files import read_file
from tenants.imports.planning import plan_import
from tenants.imports.table import read_table
from tests.access.rule import SIGNED_IN, Rule, form

OPERATOR = {"operator"}
FILE = b"slug,name,owner,sensitivity\nimported,Imported,owner@saltern.test,internal\n"


def upload(world, tenant):
    return {"file": SimpleUploadedFile("tenants.csv", FILE)}


def previewed(world, tenant):
    table = read_table(read_file(FILE))
    return {"kept": previews.keep(table, world.operator), "previewed": plan_import(table, actor=world.operator).digest}


RULES = [
    *form("tenants:import", OPERATOR, body=upload, unrecorded="It only shows a preview."),
    Rule("POST", "tenants:confirm-import", OPERATOR, body=previewed),
    Rule("GET", "tenants:import-template", OPERATOR),
    Rule("GET", "tenants:export", SIGNED_IN),
    Rule("POST", "api:tenant-import", OPERATOR, body=lambda *_: FILE, options={"content_type": "text/csv"}),
    Rule("GET", "api:tenant-export", SIGNED_IN),
]
