"""Tokenizers: their models, their files, and the encoders that give the stock libraries' ids."""
