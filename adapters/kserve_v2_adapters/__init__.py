"""Adapters for model files and for other servers' layouts. They use only public names."""
