"""Queues requests, and forms them into batches."""
