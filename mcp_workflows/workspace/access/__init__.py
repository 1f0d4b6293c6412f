"""Which paths, hosts and variables a call may use."""
