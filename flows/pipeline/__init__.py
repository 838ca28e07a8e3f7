"""What the `run` flow needs before and after its steps: the file, its references, the inputs and the lock."""
