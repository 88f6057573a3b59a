"""The scans of sparse rows."""
