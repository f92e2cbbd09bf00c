"""`make bench`: every benchmark, into reports/speed.csv. Name groups to run only those."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import cores, labelling, mapping, wide
from benchmarks.timing import Row, isolated, report


def sam3(scratch: Path) -> Iterator[Row]:
    from transformers import Sam3Config

    from benchmarks.models import sam3_rows
    from pvlib_sam3.models.device import choose_device
    from support.random_sam3 import save_random_sam3

    checkpoint, _ = isolated(save_random_sam3, scratch / "sam3", Sam3Config())
    return sam3_rows(choose_device().type, scratch, checkpoint)


def sam2(scratch: Path) -> Iterator[Row]:
    from benchmarks.models import sam2_rows
    from pvlib_sam3.models.device import choose_device

    return sam2_rows(choose_device().type, scratch)


GROUPS = {
    "sam3": sam3,
    "sam2": sam2,
    "label": labelling.rows,
    "map": mapping.rows,
    "cores": cores.rows,
    "wide": wide.rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--model", type=Path, help="for map: an automatic model")
    parser.add_argument("--south-tyrol", type=Path, help="for map: the folder of that imagery")
    arguments = parser.parse_args()
    groups = arguments.groups or list(GROUPS)
    if unknown := set(groups) - GROUPS.keys():
        parser.error(f"no such group: {', '.join(unknown)}")
    for group in groups:
        with tempfile.TemporaryDirectory() as scratch:
            inputs = (arguments.model, arguments.south_tyrol) if group == "map" else ()
            report(GROUPS[group](Path(scratch), *inputs), Path("reports/speed.csv"))


if __name__ == "__main__":
    main()
