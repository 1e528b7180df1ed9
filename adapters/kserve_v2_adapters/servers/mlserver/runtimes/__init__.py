"""MLServer's built-in runtimes. In a worker, `import mlserver_x` gives the module `x` here."""
