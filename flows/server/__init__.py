"""Starting, serving and watching Prefect."""
