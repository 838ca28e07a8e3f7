"""The artifact store and the registry."""
