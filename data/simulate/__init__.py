"""Simulated logs with known dynamics."""
