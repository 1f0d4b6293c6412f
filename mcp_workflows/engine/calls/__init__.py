"""The kinds of call, one in each file. `table.py` lists those that a script can make."""
