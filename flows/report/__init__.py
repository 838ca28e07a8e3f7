"""A flow's result as people read it, in the terminal and in the Prefect UI."""
