"""Tiny orthophotos, and a network that takes blue for PV."""

import warnings

import numpy as np
import rasterio
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning

from pvlib_sam3.mapping.installations import read_installations
from pvlib_sam3.mapping.network import Network
from pvlib_sam3.mapping.run import Options, map_raster
from pvlib_sam3.study import Machine

UTM, GSD_M = "EPSG:32611", 0.25
NORTH_UP = Affine(GSD_M, 0, 400_000, 0, -GSD_M, 4_070_000)
SMALL = {"overlap_px": 16, "chunk_px": 96, "min_area_m2": 0}  # chunks of 2 x 2 windows


def blueness(images):
    return images[..., 2].astype(np.float32) / 255


def network(predict=blueness, key="blue", gsd_m=GSD_M, stretch=None):
    return Network(lambda: predict, key, 64, gsd_m, stretch, name="blue")


def picture(mask):
    """(3, H, W): green ground with a probability of 0.2, and panels with 0.8."""
    return np.where(mask, np.uint8([30, 30, 204])[:, None, None], np.uint8([90, 140, 51])[:, None, None])


def panels(*boxes, shape=(256, 256)):
    mask = np.zeros(shape, bool)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = True
    return mask


def speckle(seed, shape=(256, 256)):
    """Many ragged objects, with holes and corners that touch."""
    return np.random.default_rng(seed).random((shape[0] // 4, shape[1] // 4)).repeat(4, 0).repeat(4, 1) < 0.35


def write(path, bands, transform=NORTH_UP, crs=UTM, driver="GTiff", **profile):
    path.parent.mkdir(exist_ok=True)
    count, height, width = bands.shape
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(
            path, "w", driver, width, height, count, crs, transform, bands.dtype, **profile
        ) as file,
    ):
        file.write(bands)
    return path


def write_vrt(path, side_px, members):
    """`members` maps a file name to its column, row, width and height."""
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>'
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" xSize="{w}" ySize="{h}"/>'
            f'<DstRect xOff="{x}" yOff="{y}" xSize="{w}" ySize="{h}"/></SimpleSource>'
            for name, (x, y, w, h) in members.items()
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{side_px}" rasterYSize="{side_px}"><SRS>{UTM}</SRS>'
        f"<GeoTransform>{', '.join(map(str, NORTH_UP.to_gdal()))}</GeoTransform>{bands}</VRTDataset>"
    )
    return path


def mapped(raster, net=None, out=None, machine=None, probability=None, **options):
    """The table of installations and the summary."""
    out = out or raster.parent / "found.parquet"
    settings = Options(**SMALL | options)
    summary = map_raster(net or network(), raster, out, machine or Machine(), settings, probability)
    return read_installations(out), summary


class Counting:
    def __init__(self):
        self.windows = 0

    def __call__(self, images):
        self.windows += len(images)
        return blueness(images)
