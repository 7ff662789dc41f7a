"""All that prediction needs."""
