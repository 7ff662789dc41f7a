"""Stored bases and predictors, of any kind. The rarer kinds load only for those who use them."""

from spectrail.solver.core.contracts import Packed
from spectrail.solver.predict.old.gated import GatedPredictor
from spectrail.solver.predict.old.predictor import SequencePredictor


def unpack_predictor(packed: Packed) -> SequencePredictor:
    if packed.meta["kind"] == "paper":
        from spectrail.solver.predict.members.paper import PaperPredictor

        return PaperPredictor.unpack(packed)
    if packed.meta["kind"] == "catalogue":
        from spectrail.solver.predict.catalogue.predictor import CataloguePredictor

        return CataloguePredictor.unpack(packed)
    return (GatedPredictor if packed.meta["kind"] == "gated" else SequencePredictor).unpack(packed)
