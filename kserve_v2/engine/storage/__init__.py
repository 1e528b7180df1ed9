"""Local copies of models that are kept in a bucket or on the Hugging Face Hub."""
