"""The adapter for TorchScript and torch.export."""
