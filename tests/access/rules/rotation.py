from rotation import actions
from rotation.models import Rotation
from tests.access.rule import INSIDERS, REASON, SIGNED_IN, Rule, form, slug


def furnish(world, tenant):
    rotation = actions.rotate(tenant, actor=world.security, reason=f"For {tenant.slug}")
    Rotation.objects.filter(pk=rotation.pk).update(status="completed")
    return {"rotation": rotation}


def rotation(world, tenant):
    return [world.of(tenant).rotation.pk]


RULES = [
    Rule("GET", "rotation:rotations", SIGNED_IN),
    Rule("GET", "rotation:rotation", INSIDERS, rotation),
    *form("rotation:rotate", {"security"}, slug),
    Rule("GET", "api:rotation-list", SIGNED_IN),
    Rule("GET", "api:rotation-detail", INSIDERS, rotation),
    Rule("GET", "api:tenant-rotations", INSIDERS, slug),
    Rule("POST", "api:tenant-rotations", {"security"}, slug, REASON),
]
