"""Choosing the passages that a tokenizer is trained on."""
