"""Gets the register to the gateways as versioned config, and tracks which replicas have it."""
