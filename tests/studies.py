"""Tiny studies on generated scenes."""

from pathlib import Path

import yaml

from pvlib_sam3.report.staging import staged
from pvlib_sam3.study import load_study

ROOT = Path(__file__).parent.parent
SPLIT = "{train: 4, validation: 2, test: 6}"


def write_manifest(folder, primary="scenes"):
    """`primary` and `town` are generated; `queens` and `bdappv` are the real entries, with no files."""

    def generated(seed, **flights):
        flights = [{"name": name, "gsd_m": gsd_m} for name, gsd_m in flights.items()]
        return {
            "credit": "Generated credit",
            "generate": {"sites": 36, "site_px": 64, "seed": seed, "flights": flights},
        }

    manifest = yaml.safe_load((ROOT / "data_manifest.yaml").read_bytes())
    manifest["datasets"] |= {primary: generated(0, early=0.25, late=0.2), "town": generated(1, town=0.25)}
    path = folder / "data_manifest.yaml"
    path.write_text(yaml.safe_dump(manifest))
    return path


def write_study(folder, checkpoint):
    folder.mkdir(exist_ok=True)
    write_manifest(folder)
    path = folder / "tiny.yaml"
    path.write_text(
        f"backbone: {{name: sam3, checkpoint: '{checkpoint}', precision: fp32}}\n"
        "work_dir: work\n"
        "device: cpu\n"
        "training: {epochs: 2}\n"
        f"data: {{name: scenes, tile_px: 64, split: {SPLIT}, train_sizes: [2, 4]}}\n"
    )
    return path


def tiny_study(folder, checkpoint, *overrides):
    return load_study(write_study(folder, checkpoint), overrides)


def write_report(out, study, text):
    with staged(out, study, keep_earlier=False) as draft:
        (draft / "records").mkdir()
        (draft / "index.html").write_text(text)
