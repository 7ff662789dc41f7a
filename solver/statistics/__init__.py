"""All that the store sums of a log of episodes, and the basis that lists it."""
