"""Finding a checkpoint's files and telling one checkpoint from another, without importing torch."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pvlib_sam3.errors import CheckpointAbsent, StudyError
from pvlib_sam3.files import key_of, remembered, sha256
from pvlib_sam3.recipes import BackboneSettings

_FILES = [
    "config.json",
    "model*.safetensors*",
    "*processor_config.json",
    "*token*.json",
    "vocab.*",
    "merges.txt",
    "spiece.model",
]
# What a model needs beside its weights. Without a tokenizer's files, transformers makes up an empty one.
PROCESSOR = ("preprocessor_config.json", "processor_config.json")
TOKENIZER = ("tokenizer.json", "vocab.txt", "vocab.json and merges.txt")


def locate(source: str, download: bool = True, needs: Sequence[tuple[str, ...]] = ()) -> Path:
    """The folder of `source`, a local folder or a hub name.

    A whole copy on disk is used without asking the hub. It has one of each entry of `needs`.
    """
    if Path(source).is_dir():
        if lacking := _lacking(Path(source), needs):
            raise StudyError(f"{source} has no {lacking}. Copy the whole checkpoint. No pickle is loaded.")
        return Path(source)
    import huggingface_hub as hub

    for local_only in (True, False) if download else (True,):
        try:
            folder = Path(hub.snapshot_download(source, allow_patterns=_FILES, local_files_only=local_only))
            if not (lacking := _lacking(folder, needs)):
                return folder
            cause = f"the copy here has no {lacking}"
            if not local_only:
                hub.auth_check(source)  # a refused download falls back on the cache, and hides why
        except (OSError, ValueError) as error:
            cause = _explanation(error)
    raise CheckpointAbsent(
        f"{source} is not a folder, and the Hugging Face hub did not supply it ({cause}). If it is gated, as "
        f"SAM3 is, request access at https://huggingface.co/{source} and run `hf auth login`. To use a copy "
        "on disk, give its folder as backbone.checkpoint in a study, or as --checkpoint."
    )


def locate_all(settings: BackboneSettings, download: bool = True) -> list[Path]:
    """The folder of the backbone, then that of its text encoder if that is a model of its own."""
    if settings.family.text_encoder_gb:
        return [locate(settings.source, download, [PROCESSOR, TOKENIZER])]
    needs = [PROCESSOR, ("spiece.model",)] if settings.family.patch_values else [TOKENIZER]
    return [locate(settings.source, download, [PROCESSOR]), locate(settings.text_source, download, needs)]


def fingerprint(settings: BackboneSettings, work_dir: Path, download: bool = True) -> str:
    """Identifies the pretrained weights, their preprocessing and their vocabulary, wherever they lie."""
    return fingerprints(settings, work_dir, download)[0]


def fingerprints(settings: BackboneSettings, work_dir: Path, download: bool = True) -> tuple[str, str]:
    """`fingerprint`, and the one that stored runs and models may hold, which counts every tokenizer file."""
    current, stored = [], []
    for folder in locate_all(settings, download):
        # Video preprocessing plays no part, and a full download would differ from ours by that file.
        paths = sorted(
            {path for pattern in _FILES for path in folder.glob(pattern) if "video" not in path.name}
        )
        digests = {path.name: digest(path, work_dir) for path in paths}
        words = [path for path in paths if path.name in ("tokenizer.json", "vocab.json", "vocab.txt")][:1]
        current.append(
            [
                each
                for name, each in digests.items()
                if name.startswith(("config", "model")) or name in PROCESSOR
            ]
            + [_remembered(path, work_dir, _vocabulary) for path in words]
        )
        stored.append(list(digests.values()))
    return key_of(*current), key_of(*stored)


def digest(path: Path, work_dir: Path) -> str:
    return _remembered(path, work_dir, sha256)


def _remembered(path: Path, work_dir: Path, measure: Callable[[Path], str]) -> str:
    """Hashing SAM3 takes seconds, so the answer is kept until the file changes."""
    state = key_of(str(path.resolve()), path.stat().st_size, path.stat().st_ctime_ns)
    return remembered(
        work_dir / "checkpoints" / f"{state}.{measure.__name__.strip('_')}.json", lambda: measure(path)
    )


def _lacking(folder: Path, needs: Sequence[tuple[str, ...]]) -> str:
    shards = [re.search(r"-of-(\d+)", path.name) for path in folder.glob("model*.safetensors")]
    if not shards or any(shard and int(shard[1]) > len(shards) for shard in shards):
        return "whole set of model*.safetensors"
    for options in [("config.json",), *needs]:
        if not any(all((folder / name).exists() for name in option.split(" and ")) for option in options):
            return " or ".join(options)
    return ""


def _explanation(error: BaseException) -> str:
    """All that the hub said, on one line. Why access is refused comes last, or in the error's cause."""
    causes = [str(each) for each in (error, error.__cause__) if each]
    return " ".join(" ".join(causes).split())[:1500]


def _vocabulary(path: Path) -> str:
    """The same for each file that can hold a tokenizer's words."""
    try:
        if path.suffix == ".txt":
            words = path.read_text(encoding="utf-8").removesuffix("\n").split("\n")
            return key_of({word: number for number, word in enumerate(words)})
        content = json.loads(path.read_bytes())
        return key_of(content["model"]["vocab"] if path.name == "tokenizer.json" else content)
    except (ValueError, KeyError) as error:
        raise StudyError(f"{path} is damaged. Fetch the checkpoint again.") from error
