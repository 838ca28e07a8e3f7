"""Finding, hashing and reading the files of a corpus."""
