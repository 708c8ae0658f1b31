"""Replaying the routine of ranking each period and then updating on it."""
