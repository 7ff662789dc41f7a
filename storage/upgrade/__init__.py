"""All that is known of what earlier releases stored."""
