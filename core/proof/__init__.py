"""What is shown to others: a checkpoint's hashes, stated sources and signatures."""
