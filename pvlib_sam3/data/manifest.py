"""The data manifest: what each data set is, who made it, and where its files lie."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pvlib_sam3.config import Name, Section, nearest, parse, read_yaml
from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import Design, Study

MAX_GENERATED_PX = 2 * 10**9
ALL_CLASSES = "all"


class Acquisition(Section):
    """Imagery of one date and resolution, with its labels. Patterns are relative to the data set's folder."""

    name: Name
    images: list[str] = Field(min_length=1)
    labels: list[str] = Field(min_length=1)  # one entry per annotator; `{stem}` stands for the image's name
    kind: Literal["tiles", "orthophotos"] | None = None  # by default, decided by the images' size
    include: re.Pattern[str] | None = None  # only images whose name starts with a match
    gsd_m: PositiveFloat | None = None  # for images that carry no georeference
    crs: str | None = None  # for images that have a transform but no CRS
    bands: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None  # red, green, blue
    black_padding: bool = False  # black rows and columns at the bottom and right are nodata
    classes: list[str] = Field(default_factory=list)  # the codes, colours or names that mean PV, or all
    layer: str | None = None  # of a GeoPackage or zip that has several
    class_column: str | None = None  # the vector attribute that holds `classes`
    holes: list[str] = Field(default_factory=list)  # classes of polygons that are cut out of the PV
    missing_labels: Literal["error", "no_pv"] = "error"
    boxes_are_outlines: bool = False  # boxes and rectangles fit the PV exactly


class BlockTable(Section):
    file: str
    image_column: str
    block_column: str


class Blocks(Section):
    """The spatial unit of each image, for imagery whose files do not say where it lies."""

    pattern: re.Pattern[str] | None = None  # on the image's name, with the groups `block`, or `x` and `y`
    unit_m: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)  # metres in one unit of `x` and of `y`
    link_m: PositiveFloat | None = None  # images at most this far apart form one site
    table: BlockTable | None = None

    @model_validator(mode="after")
    def _is_one_rule(self) -> Self:
        if (self.pattern is None) == (self.table is None):
            raise ValueError("give either pattern or table")
        groups = set(self.pattern.groupindex) if self.pattern else set()
        if self.link_m and not {"x", "y"} <= groups:
            raise ValueError("link_m needs a pattern with the groups (?P<x>...) and (?P<y>...)")
        if self.pattern and not self.link_m and "block" not in groups:
            raise ValueError("pattern needs a group (?P<block>...), or link_m")
        return self


class Download(Section):
    """A zip archive."""

    url: str = Field(pattern=r"^https?://")
    sha256: str | None = Field(default=None, pattern=r"^[0-9a-fA-F]{64}$")
    size_bytes: PositiveInt | None = None
    inside: str = ""  # unpack only this folder of the archive


class Flight(Section):
    """One generated acquisition."""

    name: Name
    gsd_m: float = Field(ge=0.05, le=1)
    haze: float = Field(default=0.0, ge=0, lt=1)
    brightness: PositiveFloat = 1.0


class Scenes(Section):
    """Generated imagery: one small orthophoto per site and flight."""

    sites: int = Field(default=80, ge=1, le=10_000)
    site_px: int = Field(default=256, ge=32, le=2048)
    array_m2: float = Field(default=4.3, ge=1, le=50)  # the median area of an array
    seed: NonNegativeInt = 0
    flights: list[Flight] = Field(min_length=1)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (pixels := self.sites * self.site_px**2 * len(self.flights)) > MAX_GENERATED_PX:
            raise ValueError(f"these scenes have {pixels:,} pixels, and the limit is {MAX_GENERATED_PX:,}")
        return self


class Provenance(Section):
    source: str = ""
    licence: str = ""
    credit: str = ""
    how_to_get: str = ""


class Entry(Provenance):
    """A folder of imagery."""

    label: str | None = None  # the name that tables and figures carry
    folder: Path | None = None  # relative to the manifest

    def display_name(self, name: str) -> str:
        return self.label or name


class Dataset(Entry):
    files_of: Name | None = None  # another data set whose folder and downloads this one uses
    downloads: list[Download] = Field(default_factory=list)
    blocks: Blocks | None = None
    acquisitions: list[Acquisition] = Field(default_factory=list)
    generate: Scenes | None = None

    @model_validator(mode="after")
    def _has_acquisitions(self) -> Self:
        if bool(self.acquisitions) == bool(self.generate):
            raise ValueError("give either acquisitions or generate")
        if len({name.casefold() for name in self.names}) < len(self.names):
            raise ValueError(f"an acquisition is listed twice among {', '.join(self.names)}")
        return self

    @property
    def names(self) -> list[str]:
        if self.generate:
            return [flight.name for flight in self.generate.flights]
        return [acquisition.name for acquisition in self.acquisitions]

    def display_name(self, name: str) -> str:
        label = super().display_name(name)
        return f"{label} (generated)" if self.generate and "generated" not in label else label


class Manifest(Section):
    datasets: dict[Name, Dataset]
    unlabelled: dict[Name, Entry] = Field(default_factory=dict)
    checkpoints: dict[str, Provenance] = Field(default_factory=dict)

    def dataset(self, name: str) -> Dataset:
        _check_listed(name, self.datasets)
        return self.datasets[name]

    def entry(self, name: str) -> Entry:
        """A data set, or unlabelled imagery."""
        entries = {**self.unlabelled, **self.datasets}
        _check_listed(name, entries)
        return entries[name]


def _check_listed(name: str, names: Collection[str]) -> None:
    if name not in names:
        raise StudyError(
            f"The manifest has no data set {name!r}; it has {', '.join(names)}.{nearest(name, names)}"
        )


def load_manifest(path: Path) -> Manifest:
    return parse(Manifest, read_yaml(path), path)


def acquisition_names(study: Study, design: Design) -> list[str]:
    """The acquisitions that `prepare` returns, in its order. Needs no data."""
    names = load_manifest(study.manifest).dataset(design.name).names
    for derived in design.derived:
        if derived.source not in names:
            raise StudyError(
                f"{derived.name} derives from {derived.source!r}, but {design.name} has {', '.join(names)}."
            )
        if derived.name in names:
            raise StudyError(
                f"{design.name} already has an acquisition {derived.name}; rename the derived one."
            )
        names.append(derived.name)
    return names
