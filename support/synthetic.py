"""Made-up run records with planted effects, in the shapes that real studies have."""

from collections.abc import Callable
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from pvlib_sam3.report.text import write_text
from pvlib_sam3.results import Results, save_absent, save_acquisitions, save_stage
from pvlib_sam3.study import Study

PHRASES = ["solar panels", "solar array", "solar modules", "photovoltaic panels", "rooftop solar"]
TRANSFER = ["zero_shot", "independent", "transfer"]


def small(name, sizes, seeds=(0, 1, 2), **more):
    return {"name": name, "train_sizes": sizes, "seeds": list(seeds), "regimes": TRANSFER} | more


# Each design is a study, and each data set's real acquisitions with their resolution.
DESIGNS = {
    "california": (
        {
            "backbone": {"name": "sam2_siglip"},
            "training": {"epochs": 5},
            "data": small(
                "california",
                [50, 100, 200, 400, 700],
                regimes=TRANSFER[:2],
                derived=[
                    {"name": "0.45m", "source": "0.3m", "gsd_m": 0.45},
                    {"name": "0.6m", "source": "0.3m", "gsd_m": 0.6},
                    {"name": "0.3m hazy", "source": "0.3m", "haze": 0.3},
                    {"name": "0.6m hazy", "source": "0.6m", "haze": 0.3},
                ],
                reduced={name: {"seeds": [0]} for name in ("0.45m", "0.6m")}
                | {name: {"seeds": [0], "train_sizes": [200]} for name in ("0.3m hazy", "0.6m hazy")},
            ),
            "external": [
                small(name, sizes, regimes=[*TRANSFER, "cross_domain"], transfer_source="california/0.3m")
                for name, sizes in (("oxnard_modesto", [25, 50, 100]), ("pv01", [15, 30, 60]))
            ]
            + [{"name": "queens"}],
            "selection": {"train_sizes": [50, 100, 150]},
        },
        {"california": {"0.3m": 0.3}, "oxnard_modesto": {"0.3m": 0.3}, "pv01": {"0.1m": 0.1}},
    ),
    "demo": (
        {
            "backbone": {"name": "sam2"},
            "data": small("demo", [12, 24], [0]),
            "external": [small("demo_suburb", [12, 24], [0], regimes=TRANSFER[:2])],
        },
        {"demo": {"2015": 0.25, "2016": 0.25, "2017": 0.145, "2022": 0.132}, "demo_suburb": {"2020": 0.15}},
    ),
    "paper": (
        {
            "backbone": {"name": "sam3"},
            "data": {"name": "negev", "regimes": TRANSFER},
            "external": [{"name": "queens"}, {"name": "bdappv"}],
            "selection": {"acquisitions": ["1"]},
        },
        {
            "negev": dict(zip("1234567", [0.25, 0.25, 0.25, 0.145, 0.145, 0.132, 0.132], strict=True)),
            "queens": {"2018": 0.15},
            "bdappv": {"google": 0.1, "ign": 0.2},
        },
    ),
    "tiny": (
        {
            "backbone": {"name": "sam3"},
            "prompts": ["text", "box"],
            "data": small("roofs", [2], [0], regimes=["independent"]),
            "controls": None,
        },
        {"roofs": {"only": 0.2}},
    ),
}


def plausible(run):
    """Recall and precision that rise with guidance, tiles and resolution."""
    if run.prompt == "filled_boxes":
        return 1.0, 0.74
    reach = 0.3 if run.prompt == "text" else 0.04
    tiles = run.n_train + 150 * (run.regime in ("transfer", "cross_domain"))
    recall = 0.93 - reach * (0.6 + 60 / (tiles + 60) + run.gsd_m + 0.3 * ("hazy" in run.acquisition))
    return recall, (recall + 0.93) / 2


def make_results(
    folder: Path,
    design: str,
    truth: Callable = plausible,
    *,
    changes: dict | None = None,
    blocks: int = 12,
    tiles: int = 36,
    seed_sd: float = 0.003,
    external_m2: float = 20.0,
) -> Results:
    """Write a report folder's records. `truth` gives a run's expected recall and precision."""
    settings, real = DESIGNS[design]
    study = Study.model_validate({"name": design} | settings | (changes or {}))
    write_text(folder / "study.yaml", study.public_yaml())
    rng = np.random.default_rng(0)
    runs, described = [], []
    for data in (data for data in study.designs if data.name in real):
        primary = data is study.data
        gsd, origin = dict(real[data.name]), {name: name for name in real[data.name]}
        for step in data.derived:
            gsd[step.name], origin[step.name] = step.gsd_m or gsd[step.source], origin[step.source]
        for place, (name, gsd_m) in enumerate(gsd.items()):
            where = {"dataset": data.name, "acquisition": name, "gsd_m": gsd_m}
            stage = "training" if primary else "external"
            runs += [where | {"stage": stage} | run for run in _grid(study, data, name, place)]
            median = 4.0 if primary else external_m2
            described.append(
                where
                | {
                    "primary": primary,
                    "label": data.name,
                    "origin": origin[name],
                    "generated": design == "demo",
                }
                | {
                    "median_m2": median,
                    "q1_m2": median / 2,
                    "q3_m2": median * 2,
                    "median_px": median / gsd_m**2,
                }
                | {"background_ratio": 800 / median, "credit": "Made up for the tests"}
                | dict(zip(RADIOMETRY, rng.uniform(0.2, 0.8, len(RADIOMETRY)), strict=True))
            )
    if study.selection:
        for phrase, n_train in product(PHRASES, study.selection.train_sizes):
            run = {"stage": "selection", "prompt": "text", "regime": "independent"}
            runs.append(runs[0] | run | {"phrase": phrase, "n_train": n_train})

    table = pd.DataFrame(runs).assign(backbone=study.backbone.name, condition="")
    table["run"] = [f"run{index}" for index in table.index]
    expected = np.array([truth(SimpleNamespace(**run)) for run in table.to_dict("records")])
    noise = rng.normal(0, seed_sd, (len(table), 1, 2)) + rng.normal(0, 0.01, (len(table), tiles, 2))
    noise += rng.normal(0, 0.03, (blocks, 2))[np.arange(tiles) % blocks]
    recall, precision = (
        (expected[:, None] + noise * (expected[:, None] % 1 > 0)).clip(0, 1).transpose(2, 0, 1)
    )
    area = rng.lognormal(6, 0.5, tiles).round()
    tp = (area * recall).round()
    scores = table.loc[table.index.repeat(tiles)].assign(
        tile=np.tile([f"tile{index}" for index in range(tiles)], len(table)),
        block=np.tile([f"block{index % blocks}" for index in range(tiles)], len(table)),
        tp=tp.ravel(),
        fp=(tp * (1 / precision.clip(0.01) - 1)).round().ravel(),
        fn=(area - tp).ravel(),
    )
    for stage, rows in scores.groupby("stage"):
        save_stage(folder, stage, rows, [{"run": run, "loss": [1.0, 0.5]} for run in rows.run.unique()])
    for primary, rows in pd.DataFrame(described).groupby("primary"):
        save_acquisitions(folder, "primary" if primary else "external", rows.drop(columns="primary"))
    save_absent(folder, {data.name: "Ask its authors." for data in study.designs if data.name not in real})
    return Results(folder)


RADIOMETRY = ("brightness", "contrast", "dynamic_range", "saturation", "entropy_bits", "haze")


def _grid(study, data, acquisition, place):
    reduced = data.reduced.get(acquisition, data)
    yield {
        "prompt": "filled_boxes",
        "phrase": "",
        "regime": "no_model",
        "n_train": 0,
        "seed": 0,
        "source": "",
    }
    for prompt, regime in product(study.prompts, data.regimes):
        sizes, seeds = reduced.train_sizes or data.train_sizes, reduced.seeds or data.seeds
        source = "" if regime in TRANSFER[:2] else data.transfer_source or f"{data.name}/{place - 1}"
        if source.endswith("/-1") or (
            regime == "zero_shot" and study.backbone.name == "sam2" and prompt != "box"
        ):
            continue
        for n_train in sizes if regime in TRANSFER[1:] else [0]:
            for seed in [0] if regime == "zero_shot" else seeds:
                run = {"prompt": prompt, "phrase": "" if prompt == "box" else PHRASES[0], "regime": regime}
                yield run | {"n_train": n_train, "seed": seed, "source": source}
