import hashlib
from dataclasses import dataclass

from portal.recovery.evidence import Evidence
from portal.recovery.steps import Loss, Step, credentials, decisions, moves, people, servers, tenants

KEYS_UNKNOWN = (
    "The last revocations of keys are unknown, so every key and salt from the backup is replaced. "
    "Review suspensions and allowlists yourself."
)
TOKENS_UNKNOWN = (
    "Vault's journal does not cover all that was lost, so every API token from the backup is revoked, and every "
    "gateway token that is not in use. Review people, roles, freezes, schedules and statements yourself."
)


@dataclass(frozen=True)
class RecoveryPlan:
    evidence: Evidence
    steps: list[Step]
    losses: list[Loss]

    @property
    def revision(self) -> str:
        """Binds a confirmation to the steps that were shown."""
        return hashlib.sha256(repr((self.steps, self.losses)).encode()).hexdigest()[:16]

    @property
    def warnings(self) -> list[str]:
        return [KEYS_UNKNOWN] * (not self.evidence.knows_config) + [TOKENS_UNKNOWN] * (not self.evidence.knows_tokens)


def plan_for(evidence: Evidence, *, every_key: bool = False, every_token: bool = False) -> RecoveryPlan:
    """In the order of running: a tenant's keys before the tenant, and its allowlist before the servers on it."""
    blind = not evidence.knows_config
    moved = moves.lost_moves(evidence)
    found = [
        *credentials.tokens(evidence, every=every_token or not evidence.knows_tokens),
        *people.people(evidence),
        *people.webhooks(evidence),
        *decisions.signatures(evidence),
        *decisions.freezes(evidence),
        *decisions.statements(evidence),
        *decisions.self_service(evidence),
        *credentials.keys(evidence, every=every_key or blind),
        *tenants.tenants(evidence, moved),
        *moves.replacements(moved),
        *servers.routes(evidence),
        *servers.servers(evidence),
        *servers.policy(evidence),
        *tenants.salts(evidence, every=every_key or blind),
        *decisions.listed(evidence, moved),
    ]
    steps, losses = (
        [item for item in found if isinstance(item, Step)],
        [item for item in found if isinstance(item, Loss)],
    )
    return RecoveryPlan(evidence, steps, losses)


def urgent_steps(evidence: Evidence) -> list[Step]:
    """Freezing config does not protect the portal, so access to it is revoked again without waiting for anyone."""
    return [
        *credentials.tokens(evidence, every=False),
        *people.people(evidence),
        *people.webhooks(evidence),
    ]
