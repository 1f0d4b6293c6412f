"""The confined process that runs workflow scripts. Never imports the host."""
