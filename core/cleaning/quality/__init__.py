"""Quality rules: what is counted in a document, the rules over those counts, and the verdicts."""
