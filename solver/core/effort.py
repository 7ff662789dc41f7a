"""How much work each `--effort` allows. Every budget is a count, so no model depends on the clock.

`standard` is sized for a solve of about a minute on two cores, `quick` for a few seconds, and
`thorough` for about ten minutes. docs/concepts/method.md has what that means for users.
"""

from dataclasses import dataclass

from spectrail.errors import InputError

SAMPLE_EVENTS = 6_000_000  # the most that the fits below can use; about 100 MB with times
MAX_RANK = 256  # states that --rank may ask of a refined model, whose step costs their square
MOST_WORK = 13_000  # multiplications for each event that a blend scores: about a microsecond


@dataclass(frozen=True)
class Effort:
    tuning_events: int  # held-out events that every choice among members is made on

    # The statistics. These hold from the next basis on.
    widest_sketch: int  # dimensions for --method cpsr; 256 operators take 134 MB at rank 256
    ngram_order: int  # the longest n-gram that is counted
    counted_ngrams: int  # distinct n-grams that the store is expected to hold
    paired_events: int  # a catalogue's events whose pairs are counted

    # The members of a blend.
    kept_ngrams: int  # of the whole log's, in the model
    markov_nodes: int  # substrings of the sample that the Markov model keeps
    smoothing_steps: int  # optimiser iterations for its discounts
    ranks: tuple[int, ...]  # tried for the CPSR
    ladders: dict[str, tuple[int, ...]]  # states tried for each topology of refined model, in order
    passes: int  # over the sample, at most, by one refined model
    candidate_events: int  # visited by each refined model that is tried
    finishing_work: float  # multiplications for each that is chosen
    restarts: int  # more starts for the best topology, on a small log
    most_refined: int  # in a blend
    gate_steps: int  # of Adam

    # A catalogue.
    kept_pairs: int  # in the model
    ranker_positions: int  # that the ranker is fitted to
    ranker_steps: int

    # The heads.
    head_positions: int  # of the sample, that they are fitted to
    head_steps: int  # of Adam, for all the networks of one head together

    # The model of actions that a policy plans on.
    control_steps: int  # of Adam, for each candidate
    control_batch: int  # events in one of those, for a small model
    control_parameters: int  # at most
    control_split_states: int  # into which the best shared states are split; 0 for no splitting

    # A latent tree.
    tree_ranks: tuple[int, ...]  # of EM's hidden nodes, tried in order
    tree_wide_ranks: tuple[int, ...]  # further ones, each tried only if the last was a clear gain
    tree_passes: int  # of EM over a small sample
    tree_work: float  # multiplications for one EM fit, at most
    tree_restarts: int  # further EM fits for `best` to blend
    tree_spectral_rounds: int  # over the spectral settings


EFFORTS = {
    "quick": Effort(
        tuning_events=30_000,
        widest_sketch=96,
        ngram_order=4,
        counted_ngrams=40_000_000,
        paired_events=3_000_000,
        kept_ngrams=2_000_000,
        markov_nodes=100_000,
        smoothing_steps=8,
        ranks=(2, 6, 16, 32),
        ladders={"hmm": (8, 32), "automaton": (8, 24), "cloned": (64, 256)},
        passes=8,
        candidate_events=600_000,
        finishing_work=0,
        restarts=0,
        most_refined=2,
        gate_steps=800,
        kept_pairs=4_000_000,
        ranker_positions=20_000,
        ranker_steps=500,
        head_positions=40_000,
        head_steps=1_500,
        control_steps=140,
        control_batch=2_400,
        control_parameters=1_500_000,
        control_split_states=0,
        tree_ranks=(2, 4, 8),
        tree_wide_ranks=(),
        tree_passes=10,
        tree_work=4e9,
        tree_restarts=0,
        tree_spectral_rounds=0,
    ),
    "standard": Effort(
        tuning_events=120_000,
        widest_sketch=256,
        ngram_order=6,
        counted_ngrams=400_000_000,
        paired_events=15_000_000,
        kept_ngrams=12_000_000,
        markov_nodes=300_000,
        smoothing_steps=25,
        ranks=(1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64),
        ladders={
            "hmm": (4, 16, 40, 80),
            "automaton": (4, 16, 32, 64, 96),
            "cloned": (48, 128, 384, 1000),
        },
        passes=20,
        candidate_events=1_800_000,
        finishing_work=8e10,
        restarts=2,
        most_refined=3,
        gate_steps=3_000,
        kept_pairs=16_000_000,
        ranker_positions=70_000,
        ranker_steps=2_500,
        head_positions=150_000,
        head_steps=10_000,
        control_steps=240,
        control_batch=4_096,
        control_parameters=2_500_000,
        control_split_states=96,
        tree_ranks=(2, 3, 4, 8, 16),
        tree_wide_ranks=(32, 64, 128),
        tree_passes=30,
        tree_work=3e10,
        tree_restarts=2,
        tree_spectral_rounds=2,
    ),
    "thorough": Effort(
        tuning_events=400_000,
        widest_sketch=384,
        ngram_order=8,
        counted_ngrams=4_000_000_000,
        paired_events=150_000_000,
        kept_ngrams=40_000_000,
        markov_nodes=1_000_000,
        smoothing_steps=60,
        ranks=(1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96),
        ladders={
            "hmm": (4, 8, 16, 32, 48, 80, 128),
            "automaton": (4, 8, 16, 32, 48, 80, 128),
            "cloned": (48, 128, 256, 500, 1000, 1500),
        },
        passes=60,
        candidate_events=8_000_000,
        finishing_work=5e11,
        restarts=6,
        most_refined=5,
        gate_steps=10_000,
        kept_pairs=64_000_000,
        ranker_positions=200_000,
        ranker_steps=10_000,
        head_positions=400_000,
        head_steps=30_000,
        control_steps=500,
        control_batch=8_600,
        control_parameters=5_300_000,
        control_split_states=96,
        tree_ranks=(2, 3, 4, 6, 8, 12, 16, 24, 32),
        tree_wide_ranks=(64, 128, 256),
        tree_passes=60,
        tree_work=2e11,
        tree_restarts=6,
        tree_spectral_rounds=3,
    ),
}


def effort_named(name: str) -> Effort:
    if name not in EFFORTS:
        raise InputError(f"--effort {name} is unknown. Use one of {', '.join(EFFORTS)}.")
    return EFFORTS[name]
