"""Boxes to polygons against a stock transformers loop with the same weights, on the generated village."""

import sys
from collections.abc import Iterator
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from rasterio.features import shapes

import pvlib_sam3 as pv
from benchmarks.timing import Row, isolated, seconds
from pvlib_sam3.data.rasters import windows
from pvlib_sam3.recipes import BACKBONES

STOCK_TILE_PX = 640


def rows(scratch: Path) -> Iterator[Row]:
    image, truth = pv.example(village=True)
    geopandas.read_file(truth).envelope.to_file(boxes := scratch / "boxes.gpkg")
    baseline_s, _ = isolated(time_stock, image, boxes, scratch / "stock.gpkg")
    for name, precision in (("label", "auto"), ("label_fp32", "fp32")):
        (ours_s, device), peak_gb = isolated(time_ours, image, boxes, scratch / f"{name}.gpkg", precision)
        ours, stock = (
            pv.evaluate(scratch / f"{each}.gpkg", image, labels=truth)["iou"] for each in (name, "stock")
        )
        print(f"  IoU {ours:.3f} against the stock loop's {stock:.3f}", file=sys.stderr)
        yield Row(name, device, ours_s, baseline_s, peak_gb)


def time_ours(image: Path, boxes: Path, out: Path, precision: str) -> tuple[float, str]:
    from pvlib_sam3.models.device import choose_device

    model = pv.load("sam2", precision=precision)
    geopandas.read_file(boxes).head(2).to_file(few := out.with_name("few.gpkg"))
    model.label(image, few)
    return seconds(lambda: model.label(image, boxes, out)), choose_device().type


def time_stock(image: Path, boxes: Path, out: Path) -> float:
    """Each tile that has boxes is encoded once, and all its boxes are decoded together."""
    import torch
    from transformers import Sam2Model, Sam2Processor

    from pvlib_sam3.models.device import choose_device

    source, device = BACKBONES["sam2"].checkpoint, choose_device()
    model, processor = Sam2Model.from_pretrained(source).to(device), Sam2Processor.from_pretrained(source)

    @torch.no_grad()
    def masks(pixels: np.ndarray, corners: list[list[float]]) -> np.ndarray:
        inputs = processor(images=pixels, input_boxes=[corners], return_tensors="pt").to(device)
        logits = model(**inputs, multimask_output=False).pred_masks.cpu()
        return processor.post_process_masks(logits, inputs["original_sizes"])[0][:, 0].numpy()

    def work() -> None:
        prompts, polygons = geopandas.read_file(boxes), []
        with rasterio.open(image) as raster:
            for window in windows(raster.width, raster.height, STOCK_TILE_PX):
                if len(own := prompts.clip(raster.window_bounds(window))):
                    place = raster.window_transform(window)
                    corners = [
                        [*~place @ (x0, y1), *~place @ (x1, y0)] for x0, y0, x1, y1 in own.bounds.to_numpy()
                    ]
                    for mask in masks(np.moveaxis(raster.read(window=window), 0, -1), corners):
                        polygons += [
                            shapely.geometry.shape(each)
                            for each, _ in shapes(mask.view(np.uint8), mask, transform=place)
                        ]
        geopandas.GeoSeries(polygons, crs=prompts.crs).to_file(out)

    masks(np.zeros((STOCK_TILE_PX, STOCK_TILE_PX, 3), np.uint8), [[0, 0, 9, 9]])
    return seconds(work)
