import unicodedata

import pytest

from pvlib_sam3.data.manifest import load_manifest
from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import load_study

STUDY = """\
backbone:
  name: sam2
  precision: fp32
prompts: [text]
data:
  name: città
  regimes: [zero_shot]
  split: {train: 1000}
"""
BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12))


def load(folder, text, *overrides):
    (folder / "study.yaml").write_text(text, encoding="utf-8")
    return load_study(folder / "study.yaml", overrides)


@pytest.mark.parametrize(
    ("plain", "typed"),
    [
        ("\n", "\r\n"),
        ("backbone", "\ufeffbackbone"),
        ("sam2", "SAM2"),
        ("fp32", "FP32"),
        ("zero_shot", "Zero-shot"),
        ("[text]", "Text"),
        ("1000", "1e3"),
        ("1000", "1_000"),
        ("città", unicodedata.normalize("NFD", "città")),
        ("data:", "title:\ntraining:\n  # epochs: 5\nexternal:\nfolders:\ndata:"),
    ],
)
def test_other_spellings_give_the_same_study(tmp_path, plain, typed):
    assert load(tmp_path, STUDY.replace(plain, typed)) == load(tmp_path, STUDY)


def test_an_empty_section_that_can_be_off_is_off(tmp_path):
    assert load(tmp_path, STUDY).controls and not load(tmp_path, STUDY + "controls:").controls


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("Prompts=[box]", "Did you mean prompts"),
        ("training.epoch=3", r"training\.epoch is not a setting\. Did you mean epochs"),
        ("external=[{name: b, split: {tset: 1}}]", r"external\.0\.split\.tset .* Did you mean test"),
        ("automatic.trials.a.step=1", r"automatic\.trials\.a\.step .* Did you mean steps"),
        ("training.lr=1", "The settings there are epochs, batch_size, learning_rate"),
        ("data.split.train=1.000", r"data\.split\.train: write 1\.000 as a whole number"),
        ("training.learning_rate=0,001", "learning_rate: .*number .*'0,001'"),
        ("training.epochs=", r"training\.epochs"),
        ("selection.paraphrases=solar roof, pv", "paraphrases: .*list"),
    ],
)
def test_a_doubtful_setting_is_named(tmp_path, override, message):
    with pytest.raises(StudyError, match=message):
        load(tmp_path, STUDY, override)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("  name: other", "line 9: name is already set on line 6"),
        ("training: {epochs: 1, epochs: 2}", "epochs is already set"),
        ("\tseeds: [1]", "line 9: .*plain spaces"),
        ("title: !!python/name:os.getcwd", "line 9: .*constructor"),
        (BOMB, "over 100,000 values"),
        ("notes: &self [*self]", "over 100,000 values"),
        ("notes: " + "[" * 600 + "]" * 600, "nested too deeply"),
        ("#" * 200_000, "over 200 kB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_broken_or_absurd_file_is_refused_in_one_line(tmp_path, more, message):
    with pytest.raises(StudyError, match=rf"study\.yaml: .*{message}") as refusal:
        load(tmp_path, STUDY + more)
    assert "\n" not in str(refusal.value)


def test_a_manifest_is_read_the_same_way(tmp_path):
    path = tmp_path / "manifest.yaml"
    path.write_text(
        "datasets:\n  a:\n    acquisitions:\n"
        "      - &first {name: 027177, images: '*', labels: x, kind: Tiles}\n"
        "      - {<<: *first, name: b}\n"
    )
    first, second = load_manifest(path).dataset("a").acquisitions
    assert (first.name, second.name, second.kind, second.labels) == ("027177", "b", "tiles", ["x"])
    path.write_text(
        "datasets: {a: {generate: {sites: 10000, site_px: 2048, flights: [{name: a, gsd_m: 0.1}]}}}"
    )
    with pytest.raises(StudyError, match="the limit is"):
        load_manifest(path)
