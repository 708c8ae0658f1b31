"""The routes, their limits and guards, and the process that listens."""
