from gateway.environment import number, setting

#: How long after a whole run of a server the next one is due.
CHECK_INTERVAL_SECONDS = number("CHECK_INTERVAL_SECONDS", 86_400)
#: Trusted by the checks when they call the gateways over HTTPS.
GATEWAY_CA = setting("GATEWAY_CA", "")

#: How long a built pack can be downloaded. The record of it stays.
PACK_RETENTION_DAYS = number("PACK_RETENTION_DAYS", 30)
