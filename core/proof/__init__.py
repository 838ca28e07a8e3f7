"""What is shown to others: a checkpoint's hashes, signatures and cards."""
