from django.db import connection

from web.text_indexes import add_text_indexes


def indexes_made_as(role):
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE; DROP EXTENSION pg_trgm CASCADE")
        cursor.execute(f"{role}; GRANT CREATE ON SCHEMA public TO portal; SET LOCAL ROLE portal")
        cursor.execute("CREATE TABLE things (name text)")
        with connection.schema_editor() as editor:
            add_text_indexes("things", things_by_name="upper(name)").code(None, editor)
        cursor.execute("SELECT indexname FROM pg_indexes WHERE tablename = 'things'")
        return [name for (name,) in cursor.fetchall()]


def test_the_databases_owner_needs_no_superuser(db):
    owner = f"CREATE ROLE portal; GRANT CREATE ON DATABASE {connection.settings_dict['NAME']} TO portal"
    assert indexes_made_as(owner) == ["things_by_name"]


def test_an_extension_that_the_provider_keeps_in_its_own_schema_is_used(db):
    installed = "CREATE SCHEMA extras; CREATE EXTENSION pg_trgm SCHEMA extras; GRANT USAGE ON SCHEMA extras TO portal"
    assert indexes_made_as(f"CREATE ROLE portal; {installed}") == ["things_by_name"]


def test_without_the_extension_a_migration_goes_on_and_says_how_to_add_the_indexes(db, caplog):
    assert indexes_made_as("CREATE ROLE portal") == []

    with connection.cursor() as cursor:
        cursor.execute(f"RESET ROLE; {caplog.messages[-1].partition('at any time: ')[2]}")
        assert "things_by_name" in connection.introspection.get_constraints(cursor, "things")
