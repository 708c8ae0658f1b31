"""From logs to batches."""
