"""Training, the run folder, and using what a run saved."""
