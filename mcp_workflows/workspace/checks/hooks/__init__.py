"""Code that runs inside the project's test runners and writes down their results.

This folder is copied beside each check as `workflow_hooks`. Its Python may be old and has none of our
libraries. Each runner's process writes lines of JSON to a file of its own in $WORKFLOW_RESULT_LOGS.
"""
