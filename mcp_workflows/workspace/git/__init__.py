"""Our own use of git: running it, refs and snapshots."""
