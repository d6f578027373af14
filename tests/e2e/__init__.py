"""A package, so that the shared stack can stop before the other tests run."""
