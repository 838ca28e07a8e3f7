"""Prefect flows: the order of steps, and how Prefect is run."""
