"""The scan of CSR rows against a term table."""
