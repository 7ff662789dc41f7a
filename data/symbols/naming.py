"""Which symbols a model may name. One that a single episode has may be a token or an address.

An *owner* is an integer that stands for an episode's id, or SHARED for a value that several have.
"""

from enum import StrEnum

import numpy as np

SHARED = np.iinfo(np.int64).min
# Among fewer episodes, such as a handful of machines, a symbol of one alone is ordinary.
FEWEST_EPISODES = 50
FEWEST_EVENTS = 1_000  # fewer, in so few episodes, are an example, whose every symbol is wanted
# A whole number below this many times the distinct symbols is a serial number, and is always named.
# A log may show few of a shop's numbered items, and a token or a phone number lies far above.
SERIAL_ROOM = 100


class Naming(StrEnum):
    """What a symbol needs in order to be named. A basis keeps the rule that it was chosen by."""

    TWO_EPISODES = "episodes"
    TWO_EVENTS = "events"
    NOTHING = "nothing"

    @classmethod
    def for_pilot(cls, owners: np.ndarray) -> "Naming":
        """`owners` has one for each event."""
        parts = owners[: FEWEST_EPISODES * FEWEST_EVENTS], owners  # the first mostly settles it
        if any(len(np.unique(part)) >= FEWEST_EPISODES for part in parts):
            return cls.TWO_EPISODES
        return cls.TWO_EVENTS if len(owners) >= FEWEST_EVENTS else cls.NOTHING

    def allows(self, keys: np.ndarray, counts: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """For each distinct value, given each row's key and owner and each key's count."""
        if self is Naming.TWO_EPISODES:
            return joint_owners(keys, owners, len(counts)) == SHARED
        return counts >= (2 if self is Naming.TWO_EVENTS else 1)


def joint_owners(keys: np.ndarray, owners: np.ndarray, size: int) -> np.ndarray:
    """For each key below `size`: the owner of its rows if they all have the same, else SHARED."""
    joint = np.zeros(size, np.int64)
    joint[keys] = owners
    joint[keys[owners != joint[keys]]] = SHARED
    return joint
