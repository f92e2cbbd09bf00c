"""The command line. Each command imports what it needs itself, so that `--help` is instant."""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.network import AUDIT_CELL_M, AUDIT_CELLS, DEFAULTS, Options
from pvlib_sam3.recipes import ADAPTING_STEPS, Prompt

if TYPE_CHECKING:
    from pvlib_sam3.data.sources import Reading

app = typer.Typer(
    help="How text, box and hybrid prompts steer SAM3 on small solar installations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
audit = typer.Typer(help="Totals that can be cited, from a map and a reviewed sample.", no_args_is_help=True)
app.add_typer(audit, name="audit")

Polygons = Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help=".gpkg, .geojson or .parquet.")]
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
NoScout = Annotated[bool, typer.Option("--no-scout", help="Look through every window, which is slower.")]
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
    from pvlib_sam3.data.sources import inspect_data, open_tiles
    from pvlib_sam3.drawing import save_sheet
    from pvlib_sam3.study import load_machine

    machine = load_machine(settings or [])
    reading = _reading(
        labels, gsd, classes, class_column, layer, crs, bands, missing_labels, boxes_are_outlines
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
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A saved model, a run key, sam3, sam2, or a GIS file of polygons."
        ),
    ],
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
    no_scout: NoScout = False,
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
    """Score a model or a file of polygons on labelled data, as JSON."""
    from pvlib_sam3 import evaluation
    from pvlib_sam3.data.listing import PARQUET_SUFFIXES, VECTOR_SUFFIXES
    from pvlib_sam3.interface import load
    from pvlib_sam3.study import load_machine

    machine = load_machine(settings or [])
    reading = _reading(
        labels, gsd, classes, class_column, layer, crs, bands, missing_labels, boxes_are_outlines
    )
    if Path(model).suffix.lower() in VECTOR_SUFFIXES | PARQUET_SUFFIXES and not Path(model).is_dir():
        print(json.dumps(evaluation.evaluate(model, data, machine=machine, **reading)))
        return
    loaded = load(
        model, checkpoint=checkpoint, precision=precision, phrase=phrase, scout=not no_scout, **dict(machine)
    )
    print(json.dumps(loaded.evaluate(data, prompt, include_trained=include_trained, **reading)))


@app.command()
def label(
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="An image, or a folder of them.")],
    prompts: Annotated[
        Path, typer.Option(metavar="FILE", help="A GIS file, COCO, YOLO, Pascal VOC or LabelMe; or a folder.")
    ],
    out: Polygons,
    model: Annotated[
        str, typer.Option("--model", metavar="MODEL", help="One that takes boxes or clicks.")
    ] = "sam2",
    gsd: Gsd = None,
    classes: Classes = None,
    class_column: ClassColumn = None,
    layer: Layer = None,
    crs: Crs = None,
    bands: Bands = None,
    checkpoint: Checkpoint = None,
    precision: Precision = None,
    settings: Settings = None,
) -> None:
    """Turn boxes or clicks into polygons, one for each."""
    from pvlib_sam3.interface import load
    from pvlib_sam3.study import load_machine

    loaded = load(model, checkpoint=checkpoint, precision=precision, **dict(load_machine(settings or [])))
    table = loaded.label(
        images,
        prompts,
        out,
        gsd_m=gsd,
        crs=crs,
        bands=bands,
        classes=classes or (),
        class_column=class_column,
        layer=layer,
    )
    area_m2 = None if table.area_m2.isna().any() else round(table.area_m2.sum(), 3)
    print(json.dumps({"polygons": len(table), "area_m2": area_m2, "model": table.model[0]}))


@app.command()
def train(
    source: Annotated[
        Path,
        typer.Argument(metavar="STUDY", help="A study's YAML file. With --from, also any labelled DATA."),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="MODEL", help="A new folder for the model.")],
    base: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Adapt this automatic model.")
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, help=f"By default the recipe's, and with --from at most {ADAPTING_STEPS}."),
    ] = None,
    labels: Labels = None,
    gsd: Gsd = None,
    classes: Classes = None,
    class_column: ClassColumn = None,
    layer: Layer = None,
    crs: Crs = None,
    bands: Bands = None,
    missing_labels: MissingLabels = None,
    boxes_are_outlines: BoxesAreOutlines = False,
    checkpoint: Checkpoint = None,
    settings: Settings = None,
) -> None:
    """Train a model that needs no prompt, or adapt one to new ground."""
    from pvlib_sam3.automatic.lessons import study_lessons
    from pvlib_sam3.automatic.trained import course
    from pvlib_sam3.files import check_new
    from pvlib_sam3.interface import load
    from pvlib_sam3.study import Automatic, Machine, load_machine, load_study

    reading = _reading(
        labels, gsd, classes, class_column, layer, crs, bands, missing_labels, boxes_are_outlines
    )
    is_study = not any(reading.values()) and (
        source.suffix.lower() in (".yaml", ".yml") or not (base or source.is_dir())
    )
    study = load_study(source, settings or []) if is_study else None
    recipe = ((study and study.automatic) or Automatic()).recipe
    if base:
        machine = (
            study.model_dump(include=set(Machine.model_fields))
            if study
            else dict(load_machine(settings or []))
        )
        loaded = load(
            base, checkpoint=checkpoint or (study.backbone.checkpoint if study else None), **machine
        )
        loaded.adapt(study or source, out, steps=steps or min(recipe.steps, ADAPTING_STEPS), **reading)
    elif study and not checkpoint:
        check_new(out)
        recipe = replace(recipe, steps=steps or recipe.steps)
        course(study, recipe, study_lessons(study, recipe.spare_ground)).export(out)
    else:
        raise StudyError(
            "A new model takes its data and checkpoint from a study file. Name one alone, or adapt a model "
            "with --from."
        )
    print(out)


@audit.command("draw")
def audit_draw(
    installations: Annotated[Path, typer.Argument(metavar="MAP", help="The polygons that `map` wrote.")],
    raster: Annotated[Path, typer.Argument(metavar="RASTER", help="The imagery that was mapped.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="A new folder for the audit.")],
    cells: Annotated[int, typer.Option(help="How many to review.")] = AUDIT_CELLS,
    cell_m: Annotated[
        float, typer.Option("--cell-size", metavar="METRES", help="Their side.")
    ] = AUDIT_CELL_M,
    seed: int = 0,
    crs: Crs = None,
    bands: Bands = None,
) -> None:
    """Draw the cells to review, as a layer and a sheet."""
    from pvlib_sam3.audit.folder import CORRECTED, SHEET, draw_audit

    drawn = draw_audit(
        installations, raster, out, cells=cells, cell_m=cell_m, seed=seed, crs=crs, bands=bands
    )
    print(json.dumps({"cells": len(drawn), "with_mapped_pv": int((drawn.mapped_area_m2 > 0).sum())}))
    print(
        f"Look through {out / SHEET}, correct {out / CORRECTED} in a GIS, and run `pvlib-sam3 audit total`.",
        file=sys.stderr,
    )


@audit.command("total")
def audit_total(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `audit draw` made.")],
    corrected: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default DIR/corrected.gpkg.")
    ] = None,
    unchanged: Annotated[bool, typer.Option("--unchanged", help="The review found no fault.")] = False,
    layer: Layer = None,
) -> None:
    """Print area, count and kWp with 95% intervals, as JSON."""
    from pvlib_sam3.audit.folder import audit_totals

    print(json.dumps(audit_totals(folder, corrected, unchanged=unchanged, layer=layer)))


@app.command("map")
def map_(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model, a run key or sam3.")],
    raster: Annotated[Path, typer.Argument(metavar="RASTER", help="An orthophoto, or a folder of them.")],
    out: Polygons,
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
    pixel_outlines: Annotated[bool, typer.Option("--pixel-outlines", help="Do not straighten them.")] = False,
    no_scout: NoScout = False,
    crs: Crs = None,
    bands: Bands = None,
    checkpoint: Checkpoint = None,
    precision: Precision = None,
    settings: Settings = None,
) -> None:
    """Write one polygon per installation, and print the unaudited totals as JSON."""
    from pvlib_sam3.interface import load
    from pvlib_sam3.study import load_machine

    loaded = load(
        model,
        checkpoint=checkpoint,
        precision=precision,
        scout=not no_scout,
        **dict(load_machine(settings or [])),
    )
    options = Options(
        gsd, crs, bands, overlap, min_area_m2=min_area, kwp_per_m2=kwp_per_m2, pixel_outlines=pixel_outlines
    )
    print(json.dumps(loaded.map(raster, out, probability=probability, **asdict(options)).attrs))
    print("These totals are unaudited. For ones to cite, see `pvlib-sam3 audit`.", file=sys.stderr)


def _reading(*values: Any) -> "Reading":
    """The options that say how to read DATA, in the order of `Reading`."""
    from pvlib_sam3.data.sources import Reading

    return cast(Reading, dict(zip(Reading.__annotations__, values, strict=True)))


def main() -> None:
    try:
        app()
    except (StudyError, OSError) as error:
        sys.exit(f"pvlib-sam3: {error}")
