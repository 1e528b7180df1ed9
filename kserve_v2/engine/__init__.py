"""Runs in the front process, and knows no wire format: queues, workers and the repository."""
