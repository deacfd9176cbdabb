"""`fuse`: from a Python function to the operations that it is made of."""
