"""Sources: rows that come in pieces, from files or from a loader, and what keeps them."""
