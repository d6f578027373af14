from gateway.environment import number, setting

#: How long after a whole run of a server the next one is due.
CHECK_INTERVAL_SECONDS = number("CHECK_INTERVAL_SECONDS", 86_400)
#: Between light probes. Under a minute, so that two fall within two minutes of a leak's start.
LIGHT_PROBE_SECONDS = number("LIGHT_PROBE_SECONDS", 50)
#: A route closes at an endpoint when its light probes have gone unanswered for this long.
UNANSWERED_LIMIT_SECONDS = number("UNANSWERED_LIMIT_SECONDS", 600)
#: How long the results of a run are kept, unless something still rests on them.
CHECK_RETENTION_DAYS = number("CHECK_RETENTION_DAYS", 90)
#: Trusted by the checks when they call the gateways over HTTPS.
GATEWAY_CA = setting("GATEWAY_CA", "")

#: How long a built pack can be downloaded. The record of it stays.
PACK_RETENTION_DAYS = number("PACK_RETENTION_DAYS", 30)

#: Each is given a server, and says why no tenant may be moved to it yet. See `tenants.queries.moves`.
MOVE_GATES = ["isolation.queries.moves.why_no_tenant_may_move_to"]
