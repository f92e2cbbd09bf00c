"""What tables, figures and prose call each prompt, regime and metric."""

from pvlib_sam3.results import FILLED_BOXES

METRIC_LABELS = {"precision": "precision", "recall": "recall", "f1": "F1", "iou": "IoU"}
REGIME_LABELS = {
    "zero_shot": "zero-shot",
    "independent": "independent",
    "transfer": "transfer",
    "cross_domain": "cross-domain",
    "no_model": "no model",
}


def prompt_label(prompt: str, backbone: str) -> str:
    """`backbone` is "sam3" or "sam2". SAM 2.1 has no text input, and the label says so."""
    if prompt == FILLED_BOXES:
        return "filled boxes (no model)"
    return "text (learned token)" if (prompt, backbone) == ("text", "sam2") else prompt
