"""Confined commands: their sessions, limits, environment, caches and proxy."""
