"""The content-addressed files, in a folder or on object storage."""
