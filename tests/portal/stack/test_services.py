"""The four servers of the local stack, each on its own."""

import psycopg
import pytest
import redis


def test_postgres_refuses_a_wrong_password(postgres_server):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres_server.url, password="wrong")


def test_the_portals_database_role_makes_tables_but_reads_no_files(postgres_server):
    with psycopg.connect(postgres_server.url) as connection:
        connection.execute("CREATE TABLE trial (id integer)")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("SELECT pg_read_file('PG_VERSION')")


def test_redis_refuses_a_client_without_the_password(redis_server, redis_url):
    with redis.Redis.from_url(redis_url) as client:
        assert client.ping()
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(f"redis://127.0.0.1:{redis_server.port}").ping()


def test_vault_stores_its_secrets_in_files(vault_server):
    assert vault_server.root.sys.read_seal_status()["storage_type"] == "file"
