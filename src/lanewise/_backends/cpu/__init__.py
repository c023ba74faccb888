"""The back end for the host's own processor."""
