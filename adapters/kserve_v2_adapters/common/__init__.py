"""What several adapters share: tables, sample inputs and the batching probe."""
