from isolation.actions.load_tests import request_load_test
from tests.access.rule import ADMINS, REASON, STAFF, Rule, form
from tests.cast import SETUP
from tests.isolation.load import finished_test, stored

START = {"server": "pool", "seconds": 5, **REASON}


def equip(world):
    world.load_test = finished_test(world.server)
    world.waiting_load_test = request_load_test(
        actor=SETUP, server=world.add_server("loaded", models=["big"]), **REASON
    )


def furnish(world, tenant):
    stored(world.load_test, tenant.slug, tenant=tenant)


def finished(world, tenant):
    return [world.load_test.pk]


def waiting(world, tenant):
    return [world.waiting_load_test.pk]


RULES = [
    Rule("GET", "isolation:load-tests", STAFF),
    Rule("GET", "isolation:load-test", STAFF, finished),
    *form("isolation:start-load-test", ADMINS, body={**START, "factor": 1}),
    *form("isolation:stop-load-test", ADMINS, waiting, {}),
    Rule("GET", "api:load-test-list", STAFF),
    Rule("POST", "api:load-test-list", ADMINS, body=START),
    Rule("GET", "api:load-test-detail", STAFF, finished),
    Rule("POST", "api:load-test-stop", ADMINS, waiting),
]
