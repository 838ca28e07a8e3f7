"""The registry's commands. They import neither Prefect nor torch, so they answer at once."""
