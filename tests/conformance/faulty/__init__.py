"""A proxy that turns our server into a faulty one, a fault at a time."""
