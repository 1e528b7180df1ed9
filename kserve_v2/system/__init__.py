"""What any of our processes needs from the operating system: memory, cores and files."""
