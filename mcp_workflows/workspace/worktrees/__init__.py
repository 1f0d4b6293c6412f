"""Making worktrees, giving them dependencies, and saving their work."""
