"""Near-duplicates: signatures propose candidates, and the true similarity decides."""
