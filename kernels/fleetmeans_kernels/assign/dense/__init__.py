"""The flat scan: blocks of rows against all centers, with lanes across rows."""
