"""Dataset folders: safetensors shards, their manifest, and their verification."""
