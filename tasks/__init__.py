"""Prefect tasks, one step each: reuse it, or run it and record it."""
