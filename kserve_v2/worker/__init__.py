"""Runs in a model's own process, or its thread: loads the model, and makes each call into it."""
