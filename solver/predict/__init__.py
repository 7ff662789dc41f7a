"""From a state to the next event: the members, the summary of the episode, and the heads."""
