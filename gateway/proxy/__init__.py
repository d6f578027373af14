"""The gateway's own HTTP front. `front.py` follows a request from start to end."""
