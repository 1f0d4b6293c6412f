"""Records as the release with format 2 wrote them."""

import json

from mcp_workflows.store import format2
from mcp_workflows.store.codec import decode


def test_a_branch_whose_first_merge_was_killed_is_known_to_be_at_its_base():
    old = {"repository": "/r", "path": "/w/8", "branch": "feature", "base": "24292e0", "is_target": True}
    event = format2.upgraded({"call": 8, "worktree": {**old, "unfinished": True}})
    target = decode("worktree_changed", json.dumps(event)).worktree
    assert (target.commit, target.obstacle().why) == ("24292e0", "its merge did not finish")
