"""The functions by which a script asks the host for something, in both languages."""

# Each function, with the name of its first argument. The second argument is its options.
FUNCTIONS = {
    "agent": "prompt",
    "shell": "command",
    "check": "command",
    "git": "arguments",
    "read": "path",
    "worktree": "name",
    "merge": "names",
    "change": "task",
    "ask": "question",
}
# This function runs another script, and its second argument is that script's args.
NESTING = "workflow"
# An agent that `vote()` asks. Its answer is never put in an envelope.
VOTER = "voter"
