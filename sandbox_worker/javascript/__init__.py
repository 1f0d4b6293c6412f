"""JavaScript scripts, run by quickjs-ng."""
