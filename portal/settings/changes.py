"""What `audit` needs to know of the apps above it, to fold and filter their change records."""

from typing import NamedTuple


class Steps(NamedTuple):
    """When a job records one of `actions`, its cause is the latest of `causes` with the same subject or tenant."""

    actions: str
    causes: str
    same: str = "subject_id"
    #: Only when this job records it.
    actor: str = ""


CHANGE_STEPS = [
    Steps("tenant.provisioned tenant.cleared tenant.live", "tenant.approved tenant.resumed", same="tenant"),
    Steps(
        "rotation.requested",
        "tenant.approved tenant.changed tenant.partners_changed request.applied",
        same="tenant",
        actor="system: rotation",
    ),
    Steps("rotation.stored rotation.published rotation.live", "rotation.requested"),
    Steps("rotation.completed rotation.superseded", "rotation.requested"),
    Steps("salt.destroyed", "tenant.offboarded tenant.changed tenant.partners_changed request.applied", same="tenant"),
    Steps("check.probes_issued check.probe_rotated check.probes_withdrawn check.finished", "check.requested"),
    Steps("replacement.completed replacement.blocked", "replacement.confirmed"),
    Steps("load_test.started load_test.finished", "load_test.requested"),
    Steps("pack.built pack.failed", "pack.requested"),
    Steps("alert.cleared", "alert.raised"),
]
#: The records that a job writes in one batch with one of these, and after it, share its cause.
CHANGE_LEADS = {"replacement.completed"}
#: `lookup(viewer, text)` gives the slugs of the tenants that a filter means.
TENANT_LOOKUP = "tenants.queries.names.slugs_named"
