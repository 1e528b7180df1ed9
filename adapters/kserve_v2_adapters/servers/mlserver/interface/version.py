"""The release of MLServer whose interface this is."""

__version__ = "1.7.1"
