"""What a model's author writes against. It runs in workers, and the front process reads its types."""
