import json
from dataclasses import replace

import huggingface_hub
import pytest

from pvlib_sam3.errors import StudyError
from pvlib_sam3.models.checkpoints import fingerprint, locate_all
from pvlib_sam3.models.loading import load_backbone
from pvlib_sam3.recipes import BackboneSettings


def test_gated_weights_say_how_to_get_access(monkeypatch, tmp_path):
    def refuse(*args, **options):
        raise OSError("403 Forbidden")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(StudyError, match=r"403.*request access.*hf auth login.*backbone\.checkpoint"):
        load_backbone(BackboneSettings("sam3"), tmp_path)


def test_the_fingerprint_follows_content_and_not_place(sam3, copy, tmp_path):
    moved = replace(sam3.settings, checkpoint=str(copy))
    original = fingerprint(sam3.settings, tmp_path)
    assert fingerprint(moved, tmp_path) == original
    path = copy / "processor_config.json"
    path.write_text(path.read_text().replace("0.5", "0.4"))
    assert fingerprint(moved, tmp_path) != original


def test_redundant_tokenizer_files_change_no_fingerprint(sam3, copy, tmp_path):
    moved, original = replace(sam3.settings, checkpoint=str(copy)), fingerprint(sam3.settings, tmp_path)
    words = json.loads((copy / "tokenizer.json").read_bytes())["model"]["vocab"]
    for name, content in ("vocab.json", words), ("merges.txt", ""), ("special_tokens_map.json", {}):
        (copy / name).write_text(json.dumps(content))
    assert fingerprint(moved, tmp_path) == original
    (copy / "tokenizer.json").unlink()
    assert fingerprint(moved, tmp_path) == original
    (copy / "vocab.json").write_text(json.dumps(words | {"new": 999}))
    assert fingerprint(moved, tmp_path) != original


def test_a_checkpoint_that_cannot_read_words_is_refused(copy, tmp_path):
    settings, path = BackboneSettings("sam3", str(copy)), copy / "tokenizer.json"
    content = json.loads(path.read_bytes())
    content["model"] |= {
        "vocab": {k: v for k, v in content["model"]["vocab"].items() if "|" in k},
        "merges": [],
    }
    path.write_text(json.dumps(content))
    with pytest.raises(StudyError, match="all phrases alike"):
        load_backbone(settings, tmp_path, "cpu")
    path.unlink()
    with pytest.raises(StudyError, match=r"has no tokenizer\.json"):
        load_backbone(settings, tmp_path, "cpu")


def test_a_cache_of_weights_alone_is_completed_or_the_hub_says_why_not(copy, tiny_checkpoint, monkeypatch):
    def refuse(source):
        raise OSError("403 Client Error.\n\nCannot access gated repo.\nYour request is awaiting a review.")

    (copy / "tokenizer.json").unlink()
    online = {True: copy, False: tiny_checkpoint}
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda *_, **options: online[options["local_files_only"]]
    )
    assert locate_all(BackboneSettings("sam3")) == [tiny_checkpoint]
    online[False] = copy  # as the library falls back on its cache
    monkeypatch.setattr(huggingface_hub, "auth_check", refuse)
    with pytest.raises(StudyError, match=r"^[^\n]*awaiting a review[^\n]*$"):
        locate_all(BackboneSettings("sam3"))
