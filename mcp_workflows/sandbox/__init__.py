"""The host's side of the worker process."""
