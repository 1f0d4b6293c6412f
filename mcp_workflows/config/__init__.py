"""The user's settings and where they live."""
