"""The runtimes that are not ours. Each runs in a worker process, which may crash or hang alone."""
