"""Landing work on a branch."""
