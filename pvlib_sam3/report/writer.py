"""Saving a notebook's tables and figures, and showing them with their model and data named."""

import base64
import io
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import yaml
from IPython.display import display
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullFormatter
from PIL import Image

from pvlib_sam3.analysis.plots import use_theme
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import atomic
from pvlib_sam3.recipes import FILLED_BOXES, METRIC_LABELS, PROMPTS, REGIME_LABELS, prompt_label
from pvlib_sam3.report import exhibits
from pvlib_sam3.report.exhibits import EXHIBIT
from pvlib_sam3.report.tables import as_csv, as_html, as_latex, readable
from pvlib_sam3.report.text import inert, write_text
from pvlib_sam3.results import Results, data_label, dataset_names, read_acquisitions
from pvlib_sam3.study import Study, batch_settings

PRINT_DPI = 300
SCREEN_DPI = 120
_STAMP = "Model: {backbone}. Data: {dataset}."


class Report:
    """Writes into the folder `out`. `results` is the folder that holds the records, if it is another.

    Captions are plain text. `datasets` names the data behind a table or figure: by default those in the
    table's `dataset` column, or else the primary set. `imagery` names unlabelled imagery, beside `datasets`
    or in the default's place. `model` names what made it, if that is not the study's backbone alone.
    """

    def __init__(self, out: str | Path, study: Study, results: str | Path | None = None) -> None:
        self.out, self.study = _writable(Path(out)), study
        self.results = Path(results or out)
        _check_same_study(self.out, study)
        write_text(self.out / "study.yaml", study.public_yaml())
        use_theme()

    def table(
        self,
        frame: pd.DataFrame,
        name: str,
        caption: str,
        *,
        datasets: Sequence[str] | None = None,
        imagery: str = "",
        model: str = "",
        digits: int = 3,
        max_rows: int = 40,
        show: bool = True,
    ) -> None:
        """Save tables/NAME.csv and .tex, and show the first `max_rows`. A named index becomes columns."""
        frame = frame.reset_index(drop=not any(frame.index.names))
        if datasets is None and "dataset" in frame:
            datasets = [d.name for d in self.study.designs if d.name in set(frame["dataset"])] or None
        origin = self._origin(datasets, imagery, model)
        caption = f"{caption} {_STAMP.format(**origin)}"
        # A CSV file has no caption, so columns carry what it would say.
        stamped = frame.assign(**{column: value for column, value in origin.items() if column not in frame})
        write_text(self.out / "tables" / f"{name}.csv", as_csv(stamped))
        printed = readable(self._named(frame), digits)
        write_text(self.out / "tables" / f"{name}.tex", as_latex(printed, caption))
        if not show:
            caption += " As a download."
        elif len(frame) > max_rows:
            caption += f" The first {max_rows} of {len(frame)} rows; the downloads hold them all."
        self._caption(f"tables/{name}", caption)
        if show:
            # The classes keep Jupyter from reading dollar signs as mathematics.
            html = f'<div class="tex2jax_ignore mathjax_ignore">{as_html(printed.head(max_rows))}</div>'
            display({"text/html": html, "text/plain": caption}, raw=True)

    def figure(
        self,
        fig: Figure,
        name: str,
        caption: str,
        *,
        datasets: Sequence[str] | None = None,
        imagery: str = "",
        model: str = "",
    ) -> None:
        """Stamp the model and data on `fig`, save figures/NAME.png and .pdf, show it and close it."""
        for axis in (axis for ax in fig.axes for axis in (ax.xaxis, ax.yaxis)):
            # The theme turns mathtext off to keep names as text, and default log ticks are mathtext.
            if isinstance(axis.get_major_formatter(), LogFormatter):
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(NullFormatter())
        pictured = any(ax.images for ax in fig.axes)
        if len(fig.axes) > 1 and not pictured:
            for letter, ax in zip(ascii_lowercase, fig.axes, strict=False):
                ax.set_title(f"({letter}) {ax.get_title()}".strip())
        stamp = _STAMP.format(**self._origin(datasets, imagery, model))
        stamp = textwrap.fill(stamp, int(fig.get_figwidth() * 18))
        fig.text(0.005, -0.01, stamp, va="top", fontsize=7, color="0.35")
        png = self.out / "figures" / f"{name}.png"
        with atomic(png) as partial:
            fig.savefig(partial, format="png", dpi=PRINT_DPI // (1 + pictured), bbox_inches="tight")
        fig.set_layout_engine("none")  # laid out once is enough, and it is the slow part
        with atomic(png.with_suffix(".pdf")) as partial:
            fig.savefig(partial, format="pdf", dpi=150, bbox_inches="tight", metadata={"CreationDate": None})
        plt.close(fig)
        self._caption(f"figures/{name}", caption)
        _show_png(png, caption, {EXHIBIT: {"name": f"figures/{name}"}})

    def image(self, png: Path, caption: str) -> None:
        """Show a figure that is already saved."""
        _show_png(png, caption, {})
        self.say(f"*{inert(caption)}*")

    @property
    def names(self) -> dict[str, str]:
        """What readers call each data set."""
        return dataset_names(read_acquisitions(self.results))

    @staticmethod
    def say(markdown: str) -> None:
        """Show computed prose. Pass names and phrases through `report.text.inert` first."""
        display({"text/markdown": markdown}, raw=True)

    def _caption(self, name: str, text: str) -> None:
        markdown = exhibits.caption(name, text, folder=f"{self.out.as_posix()}/")
        display({"text/markdown": markdown}, metadata={EXHIBIT: {"name": name, "text": text}}, raw=True)

    def _named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With labels in place of the keys that programs use."""
        prompts = {name: prompt_label(name, self.study.backbone.name) for name in (*PROMPTS, FILLED_BOXES)}
        labels = dict.fromkeys(["prompt", "a", "b"], prompts)
        labels |= {"dataset": self.names, "regime": REGIME_LABELS, "metric": METRIC_LABELS}
        return frame.assign(
            **{name: frame[name].replace(own) for name, own in labels.items() if name in frame}
        )

    def _origin(self, datasets: Sequence[str] | None, imagery: str, model: str) -> dict[str, str]:
        if imagery and datasets is None:
            datasets = []
        labelled = data_label(self.study, read_acquisitions(self.results), datasets)
        return {
            "backbone": model or self.study.backbone.label,
            "dataset": "; ".join(filter(None, [labelled, imagery])),
        }


def _writable(out: Path) -> Path:
    """`out`, unless this is a finished report's own copy of a notebook, run by hand."""
    if (
        out.resolve() != Path.cwd().resolve()
        or not (out / "index.html").exists()
        or batch_settings(out / "study.yaml")
    ):
        return out
    scratch = Path("..", f"{out.resolve().name}-scratch")
    print(f"The report stays as it is: this notebook writes to {scratch}.", file=sys.stderr)
    return scratch


def _check_same_study(out: Path, study: Study) -> None:
    """Records take their model and settings from the study.yaml beside them."""
    if not ((out / "study.yaml").is_file() and (stored := Results(out)).stages):
        return
    ours, theirs = (yaml.safe_load(each.public_yaml()) for each in (study, stored.study))
    if differing := [
        key for key in ours if ours[key] != theirs[key] and key not in ("name", "title", "notes")
    ]:
        raise StudyError(
            f"{out} holds the results of another study, with other {', '.join(differing)}. "
            "Set OUT to a new folder; finished runs are reused."
        )


def _show_png(png: Path, caption: str, metadata: dict[str, Any]) -> None:
    """At screen size in 256 colours, which keeps executed notebooks small."""
    with Image.open(png) as image:
        small, dpi = image.convert("RGB"), image.info.get("dpi", [PRINT_DPI])[0]
    small.thumbnail((small.width * SCREEN_DPI / dpi, small.height), Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    small.quantize(256, Image.Quantize.MAXCOVERAGE).save(buffer, "png")
    display(
        {"image/png": base64.b64encode(buffer.getvalue()).decode(), "text/plain": caption},
        metadata={"image/png": {"alt": caption, "width": small.width}} | metadata,
        raw=True,
    )
