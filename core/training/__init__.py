"""Learning a vocabulary: count the words of a sample, then merge or prune."""
