"""Confined commands, git and worktrees."""
