"""What a backend sees of its call, and what governs each model request."""
