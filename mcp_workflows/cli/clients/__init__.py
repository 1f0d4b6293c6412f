"""The assistants that can start the server, and their settings files."""
