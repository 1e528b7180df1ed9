"""The release that the server reports."""

__version__ = "0.1.0"
