"""Runs a script that ends in `ModelServer().start([...])`, on the real `kserve` package."""
