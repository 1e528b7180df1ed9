"""Finds models, loads them and knows their state."""
