"""The scans of dense rows. They score blocks of rows against centers, with a lane for each row."""
