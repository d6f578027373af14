-- Runs once, on an empty volume. The portal owns its database and nothing more: a superuser could run programs.
\set password `cat /secrets/postgres/owner_password`
SET log_min_error_statement = panic;
CREATE ROLE saltern LOGIN PASSWORD :'password';
CREATE DATABASE saltern OWNER saltern;
