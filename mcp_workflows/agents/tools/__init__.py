"""The tools of our own agent loop."""
