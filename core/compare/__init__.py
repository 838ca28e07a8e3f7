"""Measuring tokenizers on the same held-out text, and deciding on the figures."""
