"""The scans of CSR rows against a term table."""
