"""A small web shop's clickstream, for the demo. Each visitor has an intent that is never logged."""

import numpy as np

from spectrail.data.simulate.machines import Machine

PAGES = ("home", "search", "product", "reviews", "cart", "checkout", "receipt", "help", "returns")
_ARRIVALS = {"browse home": 0.4, "browse product": 0.2, "buy search": 0.25, "complain help": 0.15}
# From an intent and a page to the next; the rest of the chance is leaving.
_CLICKS = {
    "browse home": {"browse product": 0.55, "browse search": 0.2, "complain help": 0.05},
    "browse search": {"browse product": 0.7, "browse search": 0.15},
    "browse product": {
        "browse product": 0.4,
        "browse home": 0.2,
        "browse cart": 0.08,
        "buy reviews": 0.07,
    },
    "browse cart": {"browse product": 0.5, "buy checkout": 0.1},
    "buy search": {"buy product": 0.85, "buy search": 0.1},
    "buy product": {"buy reviews": 0.35, "buy cart": 0.4, "buy search": 0.2},
    "buy reviews": {"buy cart": 0.5, "buy product": 0.4},
    "buy cart": {"buy checkout": 0.8, "buy search": 0.15},
    "buy checkout": {"buy receipt": 0.8, "buy cart": 0.1},
    "buy receipt": {"browse home": 0.1},
    "complain help": {"complain returns": 0.45, "complain search": 0.3},
    "complain search": {"complain help": 0.5, "complain product": 0.4},
    "complain product": {"complain returns": 0.8},
    "complain returns": {"complain help": 0.15},
}


def shop() -> Machine:
    """Its symbols index PAGES."""
    states = [*_CLICKS, "gone"]
    move = np.array([[_CLICKS.get(a, {}).get(b, 0.0) for b in states] for a in states])
    move[:, -1] = 1 - move.sum(axis=1)
    pages = [PAGES.index(state.split()[1]) for state in _CLICKS]
    return Machine(
        np.array([_ARRIVALS.get(state, 0.0) for state in states]),
        np.eye(len(states))[-1],
        np.eye(len(PAGES))[[*pages, 0]],
        move[:, None],
    )
