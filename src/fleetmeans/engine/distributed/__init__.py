"""A fit whose rows lie in blocks, on other workers."""
