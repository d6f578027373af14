"""How people get a browser session."""
