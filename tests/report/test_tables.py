import numpy as np
import pandas as pd

from pvlib_sam3.report.tables import as_latex, readable


def test_headers_units_rounding_and_intervals():
    frame = pd.DataFrame(
        {
            "gsd_m": [0.145, 0.3],
            "median_m2": [4.333, 1204.0],
            "iou": [-0.00001, -0.25],
            "ci_low": [-0.1, np.nan],
        }
        | {
            "ci_high": [0.1, np.nan],
            "blocks": 9,
            "effective_blocks": 5.26,
            "p_holm": [1e-9, 0.04],
            "note": "",
        }
    )
    assert readable(frame).to_dict("list") == {
        "Pixel size (m)": ["0.145", "0.3"],
        "Median (m²)": ["4", "1,204"],
        "IoU": ["0.000", "−0.250"],
        "95% interval": ["−0.100 to 0.100", "–"],
        "Effective blocks": ["5.3", "5.3"],
        "p (Holm)": ["<0.001", "0.040"],
    }


def test_a_long_table_breaks_across_pages():
    short, long = (as_latex(readable(pd.DataFrame({"n": range(rows)})), "A caption.") for rows in (5, 99))
    assert "longtable" in long and "longtable" not in short and "98 \\\\" in long
