"""Indexes that find text inside a column. They need PostgreSQL's pg_trgm, and searches only get slower without them."""

import logging
from typing import Any

from django.db import DatabaseError, migrations, transaction

logger = logging.getLogger(__name__)

#: Every search reads all of an index's pending list, which by default grows to 4 MB. This is the least allowed.
PENDING_LIST_KB = 64


def add_text_indexes(table: str, **expressions: str) -> migrations.RunPython:
    """A migration's operation. By the index's name: a column for `contains`, or `upper(column)` for `icontains`."""

    def add(apps: Any, editor: Any) -> None:
        schema = _install_trigrams(editor.connection)
        statements = "".join(
            f"CREATE INDEX {name} ON {table} USING gin (({expression}) {schema or 'public'}.gin_trgm_ops) "
            f"WITH (gin_pending_list_limit = {PENDING_LIST_KB}); "
            for name, expression in expressions.items()
        )
        if schema:
            editor.execute(f"{statements}ANALYZE {table}")
        else:
            logger.warning(
                "This role cannot use PostgreSQL's pg_trgm, so searching %s works but slows as it grows. "
                "An administrator can add the indexes at any time: CREATE EXTENSION IF NOT EXISTS pg_trgm; %s",
                table,
                statements,
            )

    def remove(apps: Any, editor: Any) -> None:
        editor.execute(f"DROP INDEX IF EXISTS {', '.join(expressions)}")

    return migrations.RunPython(add, remove)


def _install_trigrams(connection: Any) -> str:
    """The extension's schema. Empty where the server lacks it, or a provider has not allowed it."""
    try:
        with transaction.atomic(connection.alias), connection.cursor() as cursor:
            cursor.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
            cursor.execute(
                "SELECT extnamespace::regnamespace::text FROM pg_extension "
                "WHERE extname = 'pg_trgm' AND has_schema_privilege(extnamespace, 'USAGE')"
            )
            return "".join(cursor.fetchone() or ())
    except DatabaseError:
        return ""
