"""The typed settings of each flow. Nothing here imports Prefect, so a mistake is refused at once."""
