"""What a model's author writes against. It runs in workers; the engine reads its types."""
