"""Text before it is encoded: character classes, normalisation, and splitting into words."""
