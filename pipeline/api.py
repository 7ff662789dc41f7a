"""The models that users hold: those of `models`, which can also score, save and show themselves.

Scoring and drawing are built on `models`, so those methods are added here, above all three. Each
imports what it needs when it is called, so that `load` stays light.
"""

import os
import tempfile
from typing import Any

from spectrail.errors import InputError
from spectrail.flags import command, with_checked_methods
from spectrail.models import files, sequence, tree
from spectrail.models.contents import Contents
from spectrail.models.files import write_archive


class _Conveniences:
    """What a model of any family offers."""

    contents: Contents

    def score(self, table: Any, **options: Any) -> Any:
        """The rows that `spectrail.score` writes for a table or a list of episodes, as a table.

        A pandas or Polars DataFrame comes back as one, and anything else as an Arrow table.
        """
        from spectrail.scores.tables import score_table

        return score_table(self, table, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `spectrail.export` writes, and `spectrail.load` reads."""
        stored = self.contents.stored
        write_archive(path, stored.meta, stored.arrays, self.contents.mode)

    def _repr_html_(self) -> str:
        from spectrail.reports.card import model_html

        return model_html(self)


@with_checked_methods
class SequenceModel(_Conveniences, sequence.SequenceModel):
    """A model of episodes. Get one from `spectrail.load` or `spectrail.fit`; threads may share it.

        model.predict(["home", "search"], top=3)
        model.reach(["home", "search"], "receipt")

    Most methods take these arguments:

    - `history` is the episode so far, from its start. It is a list of symbols or, for a model built
      with `--action`, of (action, observation) pairs in which the action came first. It may also
      be *records*: dicts, or a table, in the log's own column names. Fields are given in that way.
    - `times` has a time for each event, for a model built with `--time`. Each is a `datetime`,
      ISO 8601 text, a number, or None if it is not known. A time without a zone is in UTC.
    - `attributes` is a dict of any of the episode's attributes, for a model built with
      `--attribute`. What it leaves out is not known.
    - `now` is a time until which the episode has been silent since its last event.
    """


@with_checked_methods
class TreeModel(_Conveniences, tree.TreeModel):
    """A model of a table's rows. Get one from `spectrail.load`; threads may share it.

        tree.predict(given={"km": 18}, targets=["zone"])
        tree.impute(frame)

    A *table* is an Arrow table, a pandas or Polars DataFrame, a NumPy matrix, a dict of columns or
    a list of dicts. Nulls, absent columns and values never seen count as missing.
    """


_CLASSES = {"sequence": SequenceModel, "tree": TreeModel}


@command()
def load(model: files.Location, version: int | None = None) -> SequenceModel | TreeModel:
    """Load the model in an exported file, or the version that a store serves.

    `version` names another that the store has kept. The result is a `SequenceModel`, or a
    `TreeModel` if it was built with `--family tree`.
    """
    return files.load_as(_CLASSES, model, version)


@command()
def export(
    model: files.Location, out: files.Location, version: int | None = None
) -> dict[str, Any]:
    """Write a model as one self-contained file, which holds no episode ids."""
    return files.export(model, out, version)


def fit(data: Any, **options: Any) -> SequenceModel | TreeModel:
    """Make a model of a table, a list of episodes or log files, with the keywords of `build`.

        model = spectrail.fit(frame, episode="user", order="time", observation="page")

    Nothing is kept but the model, so for nightly updates use `build`.
    """
    from spectrail.scores.tables import as_log
    from spectrail.update.entry import build

    for name in ("store", "dry_run", "no_solve"):
        if options.get(name):
            raise InputError(f"`fit` keeps no store, so it takes no `{name}`. Use `build`.")
    options.pop("store", None)
    with tempfile.TemporaryDirectory(prefix="spectrail-") as folder:
        store = os.path.join(folder, "store")  # which takes the mode of the logs, as the model does
        result = build(as_log(data, options.get("family")), store, **options)
        return files.load_as(_CLASSES, store, None, result)
