"""The words that say which model and which data a result comes from."""

from collections.abc import Sequence

import pandas as pd

from pvlib_sam3.study import Study


def data_label(study: Study, acquisitions: pd.DataFrame, datasets: Sequence[str] | None = None) -> str:
    """Name `datasets` (by default the primary one), and say which are generated or derived."""
    derived = {design.name for design in study.designs if design.derived}
    labels = []
    for name in datasets if datasets is not None else [study.data.name]:
        rows = acquisitions[acquisitions.dataset == name]
        label = str(rows.label.iloc[0]) if len(rows) else name
        if rows.generated.any() and "generated" not in label.lower():
            label += " (generated)"
        labels.append(label + (", with derived acquisitions" if name in derived else ""))
    return "; ".join(labels)


def backbone_caveat(study: Study) -> str:
    """What a reader must know about the model before reading a number. Empty for the paper's own."""
    if study.backbone.name == "sam2":
        return (
            f"This is not SAM3. The study ran on {study.backbone.label}, which has no text input: a phrase "
            "enters as one learned token, and that is what text means here. Every verdict is an analogue on "
            "another model, not a test of SAM3."
        )
    if study.backbone.label != "SAM3":
        return "This is a custom checkpoint. The results bear on SAM3 only if it holds the published weights."
    return ""
