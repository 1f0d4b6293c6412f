"""A run's worktrees and target branches, among the calls that share them."""
