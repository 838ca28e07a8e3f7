"""A quick look at a corpus: a seeded sample of it, what that shows, and the flags that would fit."""
