"""What reconciling a restore does with each action. A test fails until a new action stands in one of these."""

#: `facts.of_record` journals these, and a module of `steps` takes away again what they took, or lists what they gave.
RECONCILED_BY_A_STEP = frozenset(
    {
        *("key.issued", "key.replaced", "key.revoked", "key.expiry_shortened"),
        *("token.revoked", "token.expiry_shortened"),
        *("gateway_credential.replaced", "gateway_credential.revoked", "gateway_credential.expiry_shortened"),
        *("person.deactivated", "person.unlinked", "member.added", "member.removed", "webhook.removed"),
        *("tenant.requested", "tenant.approved", "tenant.changed", "request.applied"),
        *("tenant.suspended", "tenant.resumed", "tenant.offboarded", "maintainer.removed"),
        *("tenant.model_replaced", "tenant.model_retired"),
        *("rotation.requested", "rotation.published", "tenant.partners_changed", "tenant.salt_withdrawn"),
        *("server.registered", "server.reconnected", "server.retired", "server.previous_key_dropped"),
        *("server.refusals_changed", "model.routes_changed", "policy.changed"),
        *("request.signatures_voided", "person.signatures_voided"),
        *("freeze.added", "statement.withdrawn", "restore.reconciled"),
    }
)

#: These are lost, and listed with what to do about it. A step may also apply the part that took something away.
LISTED = {
    "person.added": "They were added. A security owner must add them again.",
    "automation.added": "The account was added. A security owner must add it again.",
    "person.roles_changed": "Roles changed. Those taken away stay so, and those given must be granted again.",
    "person.reactivated": "They were reactivated. A security owner must do so again.",
    "person.address_released": "The address was released. A security owner must do so again.",
    "person.time_zone_set": "They chose a time zone, and must choose it again.",
    "duty.assigned": "The duty was assigned. A security owner must assign it again.",
    "token.issued": "This API token no longer works. Issue another.",
    "gateway_credential.issued": "This gateway token no longer works. Issue another, and restart its replicas with it.",
    "replica.retired": "It was retired, and may be waited for again. Retire it if it is gone.",
    "webhook.added": "This webhook gets nothing more. Add it again.",
    "maintainer.named": "They were named a maintainer. The owner must name them again.",
    "maintainer.changed": "Their right to approve changed. If it was taken it stays so; if given, give it again.",
    "policy.self_service_changed": "Self-service changed. If turned off it stays so; the rest must be set again.",
    "group.created": "The sharing group was created. Create it again.",
    "server.changed": "Its settings changed. What was closed stays so, and the rest must be set again.",
    "model.changed": "Its name or prices changed. An operator must set them again.",
    "model.deprecated": "It was deprecated. An operator must deprecate it again.",
    "model.retired": "It was retired. Its tenants stay without it, and an operator must retire it again.",
    "model.reinstated": "It was reinstated. An operator must do so again.",
    "replacement.requested": "A model's replacement was requested. If it is still wanted, request it again.",
    "replacement.confirmed": "A model's replacement was confirmed. If it is open again, confirm it again.",
    "replacement.completed": "A model was replaced. An operator must replace it again.",
    "replacement.cancelled": "A model's replacement was cancelled. If it is open again, cancel it again.",
    "request.opened": "A change was requested. If it is still wanted, request it again.",
    "request.edited": "The open request was edited. Edit it again before it is signed.",
    "request.rejected": "A request was rejected. If it is open again, reject it again.",
    "request.withdrawn": "A request was withdrawn. If it is open again, withdraw it again.",
    **dict.fromkeys(
        ("request.approved", "request.isolation_confirmed", "request.handed_over", "sharing.agreed"),
        "A request was signed. If it is open again, sign it again.",
    ),
    "sharing.declined": "A request to share the cache was declined. If it is open again, decline it again.",
    "schedule.set": "The rotation schedule was changed. A security owner must set it again.",
    "schedule.removed": "The rotation schedule was removed. A security owner must remove it again.",
    "freeze.lifted": "The change freeze was lifted. If it is back, a security owner must lift it again.",
    "one_off.added": "A one-off rotation was planned. A security owner must plan it again.",
    "one_off.cancelled": "A one-off rotation was cancelled. If it is back, a security owner must cancel it again.",
    "key_delivery.added": "A key was being delivered to Vault, and no longer works. The owner must set that up again.",
    "key_delivery.delivered": "The key in Vault no longer works. The owner must choose Replace now, unless it is due.",
    "key_delivery.requested": "The next key was asked for. If it has not been delivered, the owner must ask again.",
    "key_delivery.stopped": "The delivery was stopped. Its key stays revoked, which pauses it. Stop it again.",
    "rotation.postponed": "A rotation was postponed. Postpone it again.",
    "emergency.declared": "An emergency was declared. Its salts and keys stay withdrawn, but its record is lost.",
    "emergency.reviewed": "Its review was signed. If it awaits review again, sign it again.",
    "vault.destruction_requested": "Left-over secrets were to be destroyed. Ask again once Vault has been compared.",
    "statement.signed": "The statement was signed. Sign it again.",
    "statement.renewed": "The statement was renewed. Renew it again.",
    "pack.requested": "An evidence pack was requested. Request it again.",
    "pack.removed": "An evidence pack was removed. If it is back, remove it again.",
    "alert.raised": "An alert was raised. Look at the tenant's traffic of that time.",
    "alert.acknowledged": "An alert was acknowledged. If it is firing again, acknowledge it again.",
    "exception.granted": "An exception was granted. A security owner must grant it again.",
    "exception.ended": "An exception ended. If it is back, a security owner must end it again.",
    "release.signed": "The release review was signed. Sign it again.",
    "load_test.requested": "A load test was requested, and its results are lost. Run it again if they are needed.",
    "load_test.stopped": "A load test was stopped. If it is waiting again, stop it again.",
    "check.made_baseline": "A check was made the baseline. Choose one again.",
}

#: Nothing needs doing about these.
NEEDS_NOTHING = frozenset(
    {
        # A reconciler does these again from the state that it finds.
        *("tenant.provisioned", "tenant.cleared", "tenant.live", "salt.destroyed"),
        *("rotation.stored", "rotation.live", "rotation.completed", "rotation.superseded"),
        *("server.discovered", "server.discovery_requested", "replica.joined", "alert.cleared"),
        *("server.endpoints_changed", "replica.expired"),
        *("vault.comparison_requested", "vault.finding_reported", "vault.finding_resolved"),
        *("release.seen", "release.superseded", "release.routes_listed", "evidence.stale"),
        *("check.requested", "check.finished", "check.monitor_issued", "check.monitor_withdrawn"),
        *("check.probes_issued", "check.probe_rotated", "check.probes_withdrawn"),
        *("load_test.started", "load_test.finished"),
        *("model.unlisted", "model.relisted", "replacement.blocked", "replacement.voided", "request.held"),
        # The next sign-in does these again, and a sign-in link lasts minutes.
        *("person.linked", "person.updated", "person.turned_away", "recovery.issued", "recovery.used"),
        # These leave nothing that lasts, or follow from another action.
        *("batch.filed", "notice.test_sent", "notice.retried", "pack.built", "pack.failed"),
        *("config.diverged", "restore.dismissed", "restore.routes_closed"),
    }
)


def remedy_for(action: str) -> str:
    """Empty unless the action is listed. One that nobody has declared is listed too, rather than lost in silence."""
    if action in RECONCILED_BY_A_STEP or action in NEEDS_NOTHING:
        return ""
    return LISTED.get(action, f"The change “{action}” is lost. Make it again if it is still needed.")
