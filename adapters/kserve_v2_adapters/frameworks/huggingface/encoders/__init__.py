"""Models that read a text once and give numbers for it: embeddings and reranking."""
