"""The limits that no configuration changes."""

KIB = 1024
MIB = 1024 * KIB

MAX_SCRIPT_BYTES = 512 * KIB
MAX_ARGS_BYTES = MIB
MAX_RESULT_BYTES = 16 * MIB
MAX_SCHEMA_NODES = 10_000
MAX_SCHEMA_DEPTH = 24
MAX_ITEMS = 4096
MAX_NESTED_WORKFLOWS = 256
MAX_CONCURRENCY = 256
MAX_AGENT_CALLS = 100_000
# Calls that are not agents cost no tokens, so this only ends a loop that would never end.
MAX_OTHER_CALLS = 200_000
MAX_OPTIONS = 100
MAX_OPTIONS_BYTES = MIB
# Of all unfinished calls. They wait in the host, outside the script's own memory limit.
MAX_WAITING_PROMPT_BYTES = 512 * MIB
# A label, a phase or an operator is cut to this.
NAME_CHARS = 1000
# Of any JSON value. Python's own reader stops near 1,000 levels.
MAX_VALUE_DEPTH = 500

# A script past one of these is looping, not reporting.
MAX_LOG_LINES = 100_000
MAX_LOG_BYTES = 32 * MIB
MAX_REFUSED_CALLS = 10_000

SCHEMA_ATTEMPTS = 5
INPUT_BYTES_EACH = 16 * KIB
INPUT_BYTES_TOTAL = 48 * KIB

FIRST_EVENT_SECONDS = 45
STALL_SECONDS = 180

LARGE_RUN_CALLS = 25
LARGE_RUN_TOKENS = 1_500_000
