"""Who may use each route. Every route of the portal needs a rule here, or the tests fail.

Each module in `rules/` has `RULES`, a list of `Rule`. It may also have:

- `furnish(world, tenant)`, which gives a tenant whatever that app's pages list, with `tenant.slug` in its texts. It
  is called for every tenant, and what it returns is merged into `world.of(tenant)`.
- `equip(world)`, called once before, for things that belong to no tenant. Set them as attributes of `world`.

From the rules alone the tests show that each role gets in or is kept out, that each write leaves a change record, that
an owner learns nothing of another tenant, and that no page makes more queries as tenants are added.
"""
