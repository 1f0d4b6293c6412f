"""What answers an agent() call: routing, backends and tools."""
