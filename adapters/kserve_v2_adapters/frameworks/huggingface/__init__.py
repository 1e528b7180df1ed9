"""The adapter for Hugging Face pipelines."""
