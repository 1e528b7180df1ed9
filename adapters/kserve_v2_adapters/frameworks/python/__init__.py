"""The adapter for Python files that define a typed function or a Model."""
