"""Load tests. Read `runner` first: it calls `planning`, `sending`, `measuring` and `judging`, in that order."""
