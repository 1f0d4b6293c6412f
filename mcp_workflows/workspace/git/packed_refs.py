"""Makes up for the one file that git wants in a worktree and may not have: `packed-refs.lock`.

It lies beside the repository's config, where Landlock cannot grant it alone. Git takes it to delete any
ref, its own temporary ones too, so a commit succeeds yet prints an error, and a cherry-pick stays marked.
"""

import contextlib

from mcp_workflows.domain.access import Scope

LOCK_NAME = "packed-refs.lock"
EXPLANATION = (
    f"[Git's error about {LOCK_NAME} does not affect commits, merges or rebases. "
    "It only means that branches and tags cannot be deleted from this worktree.]\n"
)


def clear_finished_picks(scope: Scope) -> None:
    for folder in scope.command_write_paths:
        # Git keeps the message for as long as a pick is unfinished.
        if folder.parent.name == "worktrees" and not (folder / "MERGE_MSG").exists():
            for marker in ("CHERRY_PICK_HEAD", "REVERT_HEAD"):
                with contextlib.suppress(OSError):
                    (folder / marker).unlink()
