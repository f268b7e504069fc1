"""Calibrate a model, score it before and after, and save it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..calibration.folding import FoldableModel
from ..calibration.model_fit import Fitter
from ..core.arrays import softmax
from ..core.errors import warn
from ..core.models import class_names, pick_device
from ..data.alignment import align
from ..data.rows import shares_text, text_rows
from ..hub.licences import fetch_card
from ..hub.reports import note_quoted_corpora
from ..hub.saving import MODEL_FILES, staged_directory
from ..inference import Runner
from ..loading import find_tokenizer, load_model
from .options import LabelOrders, NamedDataset
from .results import OUTPUT_FILES, Results


def calibrate(
    name: str,
    fit: NamedDataset,
    evaluations: Sequence[NamedDataset],
    out: Path,
    *,
    method: str = "temperature",
    objective: str = "cross_entropy",
    label_orders: Sequence[str] = (),
    max_length: int | None = None,
    device: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Results:
    fitter = Fitter(method, objective, seed)
    orders, target_device = LabelOrders(label_orders, [name]), pick_device(device)
    with staged_directory(out, (*MODEL_FILES, *OUTPUT_FILES), overwrite=overwrite) as staging:
        model = load_model(name)
        fetch_card(name)
        runner = Runner(find_tokenizer(model, name), max_length, target_device)
        classes = orders.classes_of(name, class_names(model))
        fit_alignment, *alignments = (align(data.dataset, data.name, classes, name) for data in (fit, *evaluations))
        foldable = FoldableModel(model)
        for data in evaluations:
            if shared := shares_text(data.dataset, fit.dataset).sum():
                warn(
                    f"{shared:,} of the {len(data.dataset):,} rows of {data.name} are also in the fit data, so its "
                    "scores after calibration may be too good. Take them out of one or the other."
                )

        head, record = fitter.fit_texts(foldable, runner, text_rows(fit.dataset), fit_alignment)
        details = {"method": record.method, "temperature": record.temperature}
        results = Results(calibration=details | {"objective": objective, "data": fit.name, "n": len(fit.dataset)})
        for data, alignment in zip(evaluations, alignments, strict=True):
            before, after = np.hsplit(foldable.run(runner, text_rows(data.dataset), data.name, foldable.head, head), 2)
            alignment.check_order(before)
            raw = results.add(alignment, "raw", softmax(before))
            results.add(alignment, "calibrated", softmax(after), against=raw, **details)

        # First, since the card shows them.
        results.save(staging)
        results.save_picture(staging)
        note_quoted_corpora(staging, (data.dataset for data in evaluations))
        folded = foldable.fold(head, record.naming_data(fit.name, fit.dataset), classes)
        foldable.save(folded, runner.tokenizer, staging)
    return results
