"""What the gateway decides about a request and its reply. No I/O, so the proxy and the LiteLLM plug-in share it."""

#: Isolation evidence holds for one value of this. Change it with anything that could alter a check's verdict:
#: a route's fields, what is refused, or how a salt is derived.
POLICY = "fence-3/hmac-sha256-1"
