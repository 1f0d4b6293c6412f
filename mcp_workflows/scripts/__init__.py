"""Reads workflow source. Parses, never executes."""
