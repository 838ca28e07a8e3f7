"""Blending datasets by tokens."""
