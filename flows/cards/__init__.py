"""Cards: what went into a version, told from the registry's rows alone."""
