"""The tile explorer: one page that holds its data and its own script, and so works offline."""

import json
from html import escape
from importlib.resources import files

from pvlib_sam3.results import Results

EXPLORER = "html/explorer.html"
HIDDEN = "This copy holds no imagery or labels. To get the pictures, run the study with its imagery shown."


def explorer_body(results: Results) -> str:
    """The page's HTML, or nothing if the study shows no predictions."""
    if not (views := results.explorer):
        return ""
    study = results.study
    about = (
        f"Test tiles of {results.name_of(study.data.name)}, {views['tile_px'] * views['gsd_m']:.0f} m a "
        f"side, with the masks of {study.backbone.label} after training on {views['n_train']} tiles with the "
        "first seed. The model's outline is yellow. "
    ) + ("The label's is pink, and what the model was given is cyan." if study.show_imagery else HIDDEN)
    data = json.dumps(views, separators=(",", ":")).replace("<", "\\u003c")  # a name cannot end the script
    script = (files(__package__) / "explorer.js").read_text(encoding="utf-8")
    return f"""<h1>Tile explorer</h1><p>{escape(about)} Counts are pixels.</p>
<form id="choices">
<label>Sort by <select id="order"><option value="errors">most wrong pixels</option>
<option value="worst">lowest IoU</option><option value="best">highest IoU</option></select></label>
<label>of <select id="prompt"></select></label>
<label>Median object from <input id="smallest" type="number" min="0" step="any"></label>
<label>to <input id="largest" type="number" min="0" step="any"> m²</label>
</form>
<p id="status" role="status"></p><div id="tiles"></div><button id="more" type="button">Show more</button>
<noscript>The explorer needs JavaScript.</noscript>
<script id="data" type="application/json">{data}</script><script type="module">{script}</script>"""
