from html import unescape

import pvlib_sam3 as pv
from tests.mapping.scenes import mapped, panels, picture, write


def test_a_users_text_stays_text(tmp_path):
    raster = write(tmp_path / "a.tif", picture(panels((10, 20, 50, 40))))
    table = mapped(raster)[0].assign(district='"><script>x</script>').to_crs(4326)
    page = unescape(pv.explore(table, raster)._repr_html_())
    assert page.count("<script>") == 1 and "&lt;script&gt;x" in page
    assert "50.0 40.0" in page and "10.0 20.0" in page
