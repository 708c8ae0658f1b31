"""Training variants over data sets and seeds."""
