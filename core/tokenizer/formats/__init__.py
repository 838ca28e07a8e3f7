"""A model to and from the files of each library."""
