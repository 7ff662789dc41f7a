"""`reach` and `expected_steps` against what test episodes went on to do, beside LightGBM.

python benchmarks/outcomes.py --data DIR [--only shop logs] [--sets hdfs sepsis] [--quick]

The peer is trained in the same run, once for each question, on hand-made features.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from harness import scratch, table

import spectrail

SEQUENCES = "msnbc", "sepsis", "hdfs", "spice-1", "spice-4", "spice-9", "spice-13", "spice-14"
TIMED = "bpi12w", "helpdesk"
SHOP_ATTRIBUTES = ["device", "channel", "country", "visit_no"]
SHARES = (0.5, 0.15, 0.03)  # of the episodes; the targets are the symbols that come nearest
COUNTED, LAST = 40, 5  # symbols that the peer has counts of, and that it sees in order
PEER_ROWS, TEST_ROWS = 400_000, 40_000
DRAWN_MOMENTS, FUTURES = 400, 10  # which give the share that buy to about 0.015
LEAST = 1e-6  # no chance is scored as nearer to 0 or 1


@dataclass
class Log:
    """Events in order, each of which is also the moment just after it."""

    rows: pd.DataFrame  # episode, observation, and perhaps time and attributes

    def __post_init__(self):
        self.rows = self.rows.reset_index(drop=True)
        self.episodes = self.rows.groupby("episode", sort=False)
        self.step = self.episodes.cumcount().to_numpy()
        self.left = self.episodes.cumcount(ascending=False).to_numpy()

    @classmethod
    def read(cls, path, most=None):
        rows = pd.read_parquet(path)
        if "observations" in rows:
            rows = rows["observations"].explode().dropna().rename("observation").infer_objects()
            rows = rows.rename_axis("episode").reset_index()
        elif "session_id" in rows:
            rows = rows.sort_values(["session_id", "timestamp", "hit"])
            names = {"session_id": "episode", "event_type": "observation", "timestamp": "time"}
            rows = rows.rename(columns=names)[[*names.values(), *SHOP_ATTRIBUTES]]
        return cls(rows[rows["episode"].isin(rows["episode"].unique()[:most])])

    def so_far(self, flags):
        total = np.append(0, np.cumsum(flags))
        return total[1:] - total[np.arange(len(flags)) - self.step]

    def before_and_whether(self, target):
        """The moments before the target first comes, and whether it does."""
        seen = self.so_far(self.rows["observation"].to_numpy() == target)
        return seen == 0, seen[np.arange(len(seen)) + self.left] > 0

    def prefixes(self, moments):
        """A log with an episode for each moment."""
        lengths = self.step[moments] + 1
        steps = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        rows = self.rows.iloc[np.repeat(moments + 1 - lengths, lengths) + steps]
        return rows.assign(episode=np.repeat(np.arange(len(moments)), lengths), step=steps)

    def features(self, train, covariates):
        """The last symbols, the common ones' counts and ages, gaps, the clock, attributes."""
        ranked = train.rows["observation"].value_counts().index
        codes, at = ranked.get_indexer(self.rows["observation"]), np.arange(len(self.rows))
        columns = {"step": self.step}
        for back in range(LAST):
            last = np.where(self.step >= back, np.minimum(codes[at - back], 200), -1)
            columns[f"last{back}"] = pd.Categorical(last, range(-1, 201))
        for code in range(min(len(ranked), COUNTED)):
            age = at - np.maximum.accumulate(np.where(codes == code, at, -1))
            columns[f"count{code}"] = self.so_far(codes == code).astype("f4")
            columns[f"age{code}"] = np.where(age <= self.step, age, np.nan).astype("f4")
        if covariates:
            seconds = (self.rows["time"] - self.rows["time"].min()).dt.total_seconds().to_numpy()
            gaps = np.where(self.step > 0, seconds - seconds[at - 1], np.nan)
            columns |= {f"gap{n}": np.where(self.step > n, gaps[at - n], np.nan) for n in range(3)}
            columns |= {
                "so_far": seconds - seconds[at - self.step],
                "hour": self.rows["time"].dt.hour,
            }
            columns["weekday"] = self.rows["time"].dt.day_of_week
            for name in self.rows.columns.intersection(SHOP_ATTRIBUTES):
                values, known = self.rows[name], train.rows[name].value_counts().index[:40]
                columns[name] = (
                    values
                    if name == "visit_no"
                    else pd.Categorical(values.where(values.isin(known)), known)
                )
        return pd.DataFrame(columns)


def some(is_wanted, most):
    rows = np.flatnonzero(is_wanted)
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def boosted(log, features, rows, labels, objective):
    """Stopped on a tenth of the episodes."""
    is_checked = log.episodes.ngroup().to_numpy()[rows] % 10 == 0
    train, check = (
        lightgbm.Dataset(features.iloc[part], labels[part])
        for part in (rows[~is_checked], rows[is_checked])
    )
    options = {"objective": objective, "learning_rate": 0.07, "min_data_in_leaf": 50, "verbose": -1}
    stopping = lightgbm.early_stopping(20, verbose=False)
    return lightgbm.train(options | {"num_threads": 1}, train, 500, [check], callbacks=[stopping])


def nats(chances, came):
    chances = np.clip(chances, LEAST, 1 - LEAST)
    return -np.log(np.where(came, chances, 1 - chances))


def average_precision(chances, came):
    came = came[np.argsort(-chances, kind="stable")]
    return (came.cumsum() / np.arange(1, len(came) + 1))[came].mean()


def questions(train, test, covariates):
    """For each: its target, or None for the steps left; the moments, truth and peer's answer."""
    known, asked = train.features(train, covariates), test.features(train, covariates)
    counts = train.rows.groupby("observation")["episode"].nunique()
    shares = np.log(counts / train.episodes.ngroups)
    for target in dict.fromkeys((shares - np.log(share)).abs().idxmin() for share in SHARES):
        (before, came), (moments, truth) = (log.before_and_whether(target) for log in (train, test))
        peer = boosted(train, known, some(before, PEER_ROWS), came, "binary")
        moments = some(moments, TEST_ROWS)
        yield target, moments, truth[moments], peer.predict(asked.iloc[moments])
    peer = boosted(train, known, some(train.step >= 0, PEER_ROWS), train.left, "l2")
    moments = some(test.step >= 0, TEST_ROWS)
    yield None, moments, test.left[moments], peer.predict(asked.iloc[moments])


def compared(ours, theirs, power=1):
    """From each episode's summed losses: their ratio to this power, and its standard error."""
    ratio = ours.sum() / theirs.sum()
    error = np.linalg.norm(ours - ratio * theirs) / theirs.sum()
    return f"{ratio**power:.3f} ± {power * error:.3f}"


def fitted(log, options, **flags):
    with scratch() as work:
        log.rows.assign(step=log.step).to_parquet(work / "log.parquet", index=False)
        columns = {"episode": "episode", "order": "step", "observation": "observation"}
        effort = "quick" if options.quick else "standard"
        return spectrail.fit(work / "log.parquet", effort=effort, **columns, **flags)


def answers(model, log, moments, target):
    scores = model.score(
        log.prefixes(moments), target=model.symbols[0] if target is None else target, ends="open"
    )
    return scores["expected_steps" if target is None else "reach"].to_numpy()


def logs(options):
    rows = []
    for name in options.sets:
        folder = options.data / ("timed" if name in TIMED else "sequences") / name
        train, test = (
            Log.read(folder / f"{part}.parquet", options.most) for part in ("train", "test")
        )
        model = fitted(train, options, **({"time": "time"} if name in TIMED else {}))
        owners = test.episodes.ngroup().to_numpy()
        losses, squares = np.zeros((2, 2, test.episodes.ngroups))  # ours and theirs, by episode
        for target, moments, truth, peers in questions(train, test, name in TIMED):
            for who, said in enumerate((answers(model, test, moments, target), peers)):
                if target is None:
                    np.add.at(squares[who], owners[moments], (said - truth) ** 2)
                else:
                    np.add.at(losses[who], owners[moments], nats(said, truth) / len(truth))
        rows.append((name, compared(*losses), compared(*squares, power=0.5)))
        print(rows[-1], file=sys.stderr)  # a whole run is long
    table(("Log", "`reach`: log loss over LightGBM's", "`expected_steps`: RMSE over it"), rows)


def shop(options):
    folder, rows = options.data / "outcomes" / "shop", []
    train, test = (
        Log.read(folder / "train.parquet", options.most),
        Log.read(folder / "test.parquet"),
    )
    clicks, ticks = (
        pd.read_parquet(folder / f"{n}.parquet")[: options.most] for n in ("clicks", "ticks")
    )
    firsts = pd.Series(np.flatnonzero(test.step == 0), test.rows["episode"].unique())
    at_clicks, at_ticks = (
        firsts[each["session_id"]].to_numpy() + each["events"].to_numpy() - 1
        for each in (clicks, ticks)
    )
    (before, came), bought, has_cart = (
        train.before_and_whether("purchase"),
        clicks["bought"],
        clicks["has_cart"],
    )
    everything = {"time": "time", "attribute": SHOP_ATTRIBUTES, "target": "purchase"}
    for name, flags in {"Symbols": {}, "Times, attributes, `--target`": everything}.items():
        model = fitted(train, options, **flags)
        peer = boosted(train, train.features(train, flags), np.flatnonzero(before), came, "binary")
        said = (
            answers(model, test, at_clicks, "purchase"),
            peer.predict(test.features(train, flags).iloc[at_clicks]),
        )
        carts = (f"{each[has_cart].mean():.3f}" for each in (*said, bought))
        losses = (f"{nats(each, bought).mean():.4f}" for each in said)
        futures = drawn(model, test, some(has_cart, DRAWN_MOMENTS), at_clicks, bool(flags))
        rows.append((name, *losses, *carts, f"{futures:.3f}", *costs(model)))
    heads = (
        "Log loss",
        "LightGBM",
        "With a cart",
        "LightGBM",
        "Truth",
        "Drawn futures",
        "`reach`",
        "`expected_steps`",
    )
    table(("Shop's clicks", *heads), rows)
    silences(model, test, at_ticks, ticks)


def trackers(model, test, moments, covariates=True):
    for _, rows in test.prefixes(moments).groupby("episode"):
        known = {"times": list(rows["time"]), "attributes": rows[SHOP_ATTRIBUTES].iloc[0].to_dict()}
        yield model.track(list(rows["observation"]), **(known if covariates else {}))


def drawn(model, test, rows, moments, covariates):
    """The share of the model's own futures that buy."""
    futures = (
        tracker.sample(FUTURES, seed)
        for seed, tracker in enumerate(trackers(model, test, moments[rows], covariates))
    )
    return np.mean([["purchase" in future for future in each] for each in futures])


def silences(model, test, moments, ticks):
    nows = test.rows["time"].iloc[moments] + pd.to_timedelta(ticks["silence"], "s").to_numpy()
    asked = zip(trackers(model, test, moments), nows, strict=True)
    said = np.array([tracker.reach("purchase", now=now) for tracker, now in asked])
    bought, is_gone = ticks["bought"].to_numpy(), ticks["silence"].to_numpy() > 300
    figures = (
        f"{average_precision(said, bought):.3f}",
        f"{said[is_gone].mean():.4f}",
        f"{bought[is_gone].mean():.4f}",
    )
    table(("Shop's ticks: average precision", "After five silent minutes", "Truth"), [figures])


def costs(model, repeats=2_000):
    """Of each question after its first call, in a tracker's steps: an update and a prediction."""
    tracker = model.track(model.symbols[:3])

    def step():
        tracker.update(model.symbols[0])
        tracker.predict()

    def seconds(call):
        call()
        began = time.process_time()
        for _ in range(repeats):
            call()
        return time.process_time() - began

    calls = step, lambda: tracker.reach("purchase"), tracker.expected_steps
    one_step, *others = np.min([[seconds(call) for call in calls] for _ in range(3)], axis=0)
    return [f"{each / one_step:.1f} steps" for each in others]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder of public logs")
    parser.add_argument("--only", nargs="+", choices=["shop", "logs"], default=["shop", "logs"])
    parser.add_argument("--sets", nargs="+", default=[*SEQUENCES, *TIMED])
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the script")
    options = parser.parse_args()
    options.most = 2_000 if options.quick else None
    for name in options.only:
        {"shop": shop, "logs": logs}[name](options)


if __name__ == "__main__":
    main()
