"""Which endpoint and engine a request goes to, and whose turn it is when a server is full."""
