"""Building and running: child processes, the kernel cache, and inputs."""
