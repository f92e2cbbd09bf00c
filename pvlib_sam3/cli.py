"""The command line. Each command imports what it needs itself, so that `--help` is instant."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.network import DEFAULTS, Options
from pvlib_sam3.recipes import Prompt

app = typer.Typer(
    help="How text, box and hybrid prompts steer SAM3 on small solar installations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study's YAML file.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")
]
Data = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A manifest name, an exported folder, or an orthophoto."),
]
Checkpoint = Annotated[str | None, typer.Option(metavar="DIR", help="The pretrained weights.")]
Labels = Annotated[Path | None, typer.Option(metavar="FILE", help="The labels of an orthophoto.")]
Gsd = Annotated[float | None, typer.Option(metavar="METRES", help="Pixel size, where the files carry none.")]
Classes = Annotated[
    list[str] | None,
    typer.Option(
        "--class", metavar="NAME", help="A code, colour or name that means PV, or all. May be repeated."
    ),
]
ClassColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The attribute that holds the classes.")
]
Crs = Annotated[str | None, typer.Option(help="For files with only a world file.")]
Bands = Annotated[tuple[int, int, int] | None, typer.Option(metavar="R G B", help="For untagged files.")]
BoxesAreOutlines = Annotated[bool, typer.Option("--boxes-are-outlines", help="Take boxes for exact labels.")]
MissingLabels = Annotated[str | None, typer.Option(metavar="no_pv", help="Images with no labels hold no PV.")]
Precision = Annotated[str | None, typer.Option(metavar="fp32", help="By default the model's own setting.")]
Layer = Annotated[str | None, typer.Option(metavar="NAME", help="The layer of the label file.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Renew the notebooks, and keep yours aside.")
    ] = False,
) -> None:
    """Write a working copy of the notebooks, studies and manifest. Nothing is overwritten."""
    from pvlib_sam3.templates import init_project, set_notebooks_aside

    if refresh and (aside := set_notebooks_aside(folder)):
        print(f"The notebooks that differed are now in {aside}.")
    print(
        f"Wrote {len(init_project(folder))} files. For your own imagery, see {folder / 'studies/mine.yaml'}."
    )


@app.command()
def inspect(
    data: Data,
    labels: Labels = None,
    gsd: Gsd = None,
    classes: Classes = None,
    class_column: ClassColumn = None,
    layer: Layer = None,
    crs: Crs = None,
    bands: Bands = None,
    missing_labels: MissingLabels = None,
    boxes_are_outlines: BoxesAreOutlines = False,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE", help="Save tiles with their labels.")] = None,
    settings: Settings = None,
) -> None:
    """Show what is understood of labelled data, as JSON."""
    from pvlib_sam3.data.sources import Reading, inspect_data, open_tiles
    from pvlib_sam3.drawing import save_sheet
    from pvlib_sam3.study import load_machine

    machine = load_machine(settings or [])
    reading = Reading(labels=labels, gsd_m=gsd, classes=classes, class_column=class_column, layer=layer)
    reading |= Reading(
        crs=crs, bands=bands, missing_labels=missing_labels, boxes_are_outlines=boxes_are_outlines
    )
    if sheet:
        save_sheet(open_tiles(data, machine, **reading), sheet, machine.work_dir)
    print(json.dumps(inspect_data(data, machine, **reading)))


@app.command()
def run(
    study_file: StudyFile,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default reports/<study>.")] = None,
    settings: Settings = None,
    only: Annotated[str | None, typer.Option(metavar="05,06", help="Run just these notebooks.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the work, disk and time needed.")] = False,
) -> None:
    """Execute the notebooks and write the report."""
    from pvlib_sam3.study import load_study

    study = load_study(study_file, settings or [])
    if dry_run:
        from pvlib_sam3.experiment.forecast import forecast

        print(forecast(study))
        return
    from pvlib_sam3.batch import find_notebooks, run_study

    notebooks = find_notebooks(study_file, only)
    print(run_study(study, notebooks, out or Path("reports", study.name), keep_earlier=only is not None))


@app.command()
def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model, a run key, sam3 or sam2.")],
    data: Data,
    prompt: Annotated[
        Prompt | None,
        typer.Option(help="All but text take boxes or clicks from the labels. By default none."),
    ] = None,
    phrase: Annotated[str | None, typer.Option(help="For zero-shot SAM3. By default 'solar panels'.")] = None,
    checkpoint: Checkpoint = None,
    precision: Precision = None,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Score its training tiles too.")
    ] = False,
    labels: Labels = None,
    gsd: Gsd = None,
    classes: Classes = None,
    class_column: ClassColumn = None,
    layer: Layer = None,
    crs: Crs = None,
    bands: Bands = None,
    missing_labels: MissingLabels = None,
    boxes_are_outlines: BoxesAreOutlines = False,
    settings: Settings = None,
) -> None:
    """Score a model on labelled data, as JSON."""
    from pvlib_sam3.data.sources import Reading
    from pvlib_sam3.interface import load
    from pvlib_sam3.study import load_machine

    loaded = load(
        model, checkpoint=checkpoint, precision=precision, phrase=phrase, **dict(load_machine(settings or []))
    )
    reading = Reading(labels=labels, gsd_m=gsd, classes=classes, class_column=class_column, layer=layer)
    reading |= Reading(
        crs=crs, bands=bands, missing_labels=missing_labels, boxes_are_outlines=boxes_are_outlines
    )
    print(json.dumps(loaded.evaluate(data, prompt, include_trained=include_trained, **reading)))


@app.command()
def train(
    study_file: StudyFile,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="MODEL", help="A new folder for the model.")],
    settings: Settings = None,
) -> None:
    """Train the best fully automatic model on the study's training tiles."""
    from pvlib_sam3.automatic.trained import export
    from pvlib_sam3.study import Automatic, load_study

    study = load_study(study_file, settings or [])
    export(study, (study.automatic or Automatic()).recipe, out)
    print(out)


@app.command("map")
def map_(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model, a run key or sam3.")],
    raster: Annotated[Path, typer.Argument(metavar="RASTER", help="An orthophoto, or a folder of them.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help=".gpkg, .geojson or .parquet.")],
    probability: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a probability COG.")
    ] = None,
    gsd: Gsd = None,
    kwp_per_m2: Annotated[float, typer.Option(help="Power density.")] = DEFAULTS.kwp_per_m2,
    overlap: Annotated[
        int, typer.Option(metavar="PX", help="The least overlap of windows.")
    ] = DEFAULTS.overlap_px,
    min_area: Annotated[
        float, typer.Option(metavar="M2", help="Drop smaller objects.")
    ] = DEFAULTS.min_area_m2,
    crs: Crs = None,
    bands: Bands = None,
    checkpoint: Checkpoint = None,
    precision: Precision = None,
    settings: Settings = None,
) -> None:
    """Write one polygon per installation, and print the totals as JSON."""
    from pvlib_sam3.interface import load
    from pvlib_sam3.study import load_machine

    loaded = load(model, checkpoint=checkpoint, precision=precision, **dict(load_machine(settings or [])))
    options = Options(gsd, crs, bands, overlap, min_area_m2=min_area, kwp_per_m2=kwp_per_m2)
    print(json.dumps(loaded.map(raster, out, probability=probability, **asdict(options)).attrs))


def main() -> None:
    try:
        app()
    except (StudyError, OSError) as error:
        sys.exit(f"pvlib-sam3: {error}")
