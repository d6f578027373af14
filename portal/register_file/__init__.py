"""The register as a file in git: tenants, their schedules and the prices of models.

On the caller's machine, without Django: `reading` (YAML or JSON to values with their lines), `client` and `printing`.
In the portal: `document` (values to a table and entries), `planning`, `applying` and `reporting`. `exporting` is the
way back. Tenants are planned and written by `tenants.imports`.
"""
