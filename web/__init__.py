"""What every page and API route is built from. It knows nothing of tenants."""

from forwarding import forward

forward(__name__)
