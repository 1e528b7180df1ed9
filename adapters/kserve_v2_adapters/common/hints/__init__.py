"""Type hints as tensors, for typed functions and for BentoML services."""
