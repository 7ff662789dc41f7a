"""Looking further ahead than one event, for any predictor."""
