"""Many runs at once, on Ray: sweeps, comparisons and their reports."""
