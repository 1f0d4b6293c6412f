"""A run's life and each call's life."""
