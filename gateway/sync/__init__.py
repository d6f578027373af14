"""A replica's dealings with the portal, Vault and its own disk. None of it is on a request's path."""
