import re

import pandas as pd
import pytest

from pvlib_sam3.report.departures import departures
from pvlib_sam3.report.pages import write_pages
from support.synthetic import make_results
from tests.report.support import run_cells


def test_departures_are_only_the_settings_that_differ(tmp_path):
    results = make_results(tmp_path, "paper", changes={"training": {"epochs": 5}}, tiles=2)
    found = {name: (paper, ours) for name, paper, ours in departures(results)}
    assert found.pop("epochs") == ("25", "5")
    assert set(found) == {"how the ground is split", "paraphrases", "Wikidata alignment"}


def test_the_claim_worked_by_hand_is_the_ledgers_and_ones_own_joins_it(tmp_path, shown):
    make_results(tmp_path, "california", tiles=60)
    scope = run_cells("05_statistics", tmp_path, tmp_path, lambda source: re.sub(r"(?m)^# ", "", source))
    claims = pd.read_csv(tmp_path / "tables" / "claims.csv", index_col="claim")
    assert scope["observed"] == pytest.approx(claims.ours["C2"], abs=1e-5)
    assert claims.ci_low["M1"] < claims.ours["M1"] < claims.ci_high["M1"]
    write_pages(tmp_path)
    assert "Boxes map more area than text" in (tmp_path / "index.html").read_text()
