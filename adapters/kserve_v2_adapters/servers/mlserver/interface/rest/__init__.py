"""The classes that custom handlers take and return."""
