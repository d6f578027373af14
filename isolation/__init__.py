"""Measures whether tenants are kept apart, and opens routes and clears tenants only where they are.

`probes` sends requests and judges replies, without Django. `suite` gives it probe keys and stores what it finds.
`actions` draws the consequences, and `planning` decides when to measure again.
"""

from forwarding import forward

forward(__name__)
