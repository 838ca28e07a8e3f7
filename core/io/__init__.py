"""Files, local or remote: reading, writing and hashing them."""
