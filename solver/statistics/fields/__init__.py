"""What is summed of the fields: the values that each event has beside its symbol."""
