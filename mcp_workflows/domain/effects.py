"""What a call changed, which decides the later answers that a resume must not reuse.

An effect is a set of areas: those below, and a worktree's path for that worktree.
"""

Effect = frozenset[str]

# Anything at all. What changes this outdates every later call.
OUTSIDE = "outside"

NO_EFFECT: Effect = frozenset()
ANY_EFFECT: Effect = frozenset({OUTSIDE})
