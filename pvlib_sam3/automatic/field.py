"""Models on imagery that has no labels: false alarms, and a mapped scene."""

import tempfile
from pathlib import Path

import geopandas
from scipy.stats import chi2

from pvlib_sam3.data.locate import locate_imagery
from pvlib_sam3.mapping.installations import read_installations
from pvlib_sam3.mapping.options import Options
from pvlib_sam3.mapping.run import Summary, map_raster
from pvlib_sam3.mapping.saved import saved_network
from pvlib_sam3.models.card import read_card
from pvlib_sam3.study import Imagery, Study


def map_imagery(study: Study, model: Path, imagery: Imagery) -> tuple[geopandas.GeoDataFrame, Summary]:
    """What `pvlib-sam3 map` finds at its defaults."""
    network = saved_network(read_card(model).over(study.backbone.checkpoint), model, study)
    raster, _ = locate_imagery(imagery, study)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "installations.gpkg")
        # A scene is too small to repay starting workers.
        summary = map_raster(
            network, raster, out, study.model_copy(update={"workers": None}), Options(imagery.gsd_m)
        )
        return read_installations(out), summary


def poisson_rate(count: int, area_km2: float) -> dict[str, float]:
    """Events per km², with Garwood's exact 95% interval."""
    low, high = chi2.ppf(0.025, 2 * count) / 2 if count else 0.0, chi2.ppf(0.975, 2 * count + 2) / 2
    return {"per_km2": count / area_km2, "ci_low": low / area_km2, "ci_high": high / area_km2}
