import matplotlib.pyplot as plt
import pandas as pd
import pytest

from pvlib_sam3.errors import StudyError
from pvlib_sam3.recipes import BackboneSettings
from pvlib_sam3.report import writer
from pvlib_sam3.results import Results
from support.synthetic import make_results
from tests.report.support import AWKWARD


def test_a_table_keeps_text_inert_and_names_its_origin(tmp_path, shown):
    report = writer.Report(tmp_path / "out", make_results(tmp_path, "demo").study, tmp_path)
    report.table(pd.DataFrame({"phrase": [AWKWARD], "gain": [-0.25]}), "t", "Gains in %.")
    saved = pd.read_csv(tmp_path / "out/tables/t.csv").iloc[0].tolist()
    assert saved == [f"'{AWKWARD}", -0.25, "SAM 2.1", "demo (generated)"]
    tex = (tmp_path / "out/tables/t.tex").read_text()
    assert r"\& {*}50\%{*} \$\textbackslash{}x\$" in tex and r"Gains in \%. Model: SAM 2.1" in tex
    assert "<b>" not in shown[1]["text/html"] and "demo (generated)" in shown[0]["text/markdown"]


def test_a_figure_is_stamped_and_takes_dollar_signs_as_text(tmp_path, shown):
    report = writer.Report(tmp_path, make_results(tmp_path, "demo").study)
    fig, ax = plt.subplots(figsize=(4, 1))
    ax.set(title=r"$\nonsense$", yscale="log", ylim=(1, 100))
    report.figure(fig, "f", "A caption.")
    assert fig.texts[0].get_text() == "Model: SAM 2.1. Data: demo (generated)."
    assert "100" in [label.get_text() for label in ax.get_yticklabels()]
    assert (tmp_path / "figures/f.pdf").read_bytes().startswith(b"%PDF")
    assert "image/png" in shown[1]


def test_another_studys_records_are_not_relabelled(tmp_path):
    study = make_results(tmp_path, "demo").study
    writer.Report(tmp_path, study.model_copy(update={"title": "A new title"}))
    with pytest.raises(StudyError, match="another study, with other backbone"):
        writer.Report(tmp_path, study.model_copy(update={"backbone": BackboneSettings("sam3")}))
    assert Results(tmp_path).study.backbone.name == "sam2"


def test_a_result_of_other_models_names_those(tmp_path, shown):
    settings = {"backbone": {"name": "sam2_siglip"}, "automatic": {"baseline": {"unet": "resnet18"}}}
    study = make_results(tmp_path, "demo").study
    study = study.model_validate(study.model_dump() | settings)
    assert study.models_of(["box", "automatic", "unscouted"]) == "SAM 2.1; SAM 2.1 + SigLIP"
    report, fig = writer.Report(tmp_path / "out", study, tmp_path), plt.figure()
    report.table(pd.DataFrame({"iou": [0.5]}), "t", "Scores.", model=study.models_of(["unet"]))
    report.figure(fig, "f", "Scores.", model=study.models_of(["automatic"]))
    assert pd.read_csv(tmp_path / "out/tables/t.csv").backbone[0] == "U-Net (resnet18)"
    assert fig.texts[0].get_text().startswith("Model: SAM 2.1. ")


def test_a_table_of_labelled_and_unlabelled_imagery_names_both(tmp_path, shown):
    study = make_results(tmp_path, "demo").study
    report = writer.Report(tmp_path / "out", study, tmp_path)

    def named(**origin):
        report.table(pd.DataFrame({"iou": [0.5]}), "t", "Scores.", **origin)
        return pd.read_csv(tmp_path / "out/tables/t.csv").dataset[0]

    assert named(imagery="Fields") == "Fields"
    assert named(imagery="Fields", datasets=[study.data.name]) == f"{named()}; Fields"
