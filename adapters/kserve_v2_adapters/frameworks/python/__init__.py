"""The adapter for Python files that define a Model."""
