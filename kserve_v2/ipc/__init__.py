"""What crosses between the front process and a worker. Both ends import it."""
