"""Negative items: for each training position, shared by a group of positions, and for held-out targets."""
