"""The concepts that every layer shares. No I/O."""
