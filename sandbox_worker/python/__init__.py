"""Python scripts, compiled under a RestrictedPython policy."""
