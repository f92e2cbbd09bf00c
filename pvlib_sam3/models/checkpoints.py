"""Finding a checkpoint's files and telling one checkpoint from another, without importing torch."""

import hashlib
from pathlib import Path

from pvlib_sam3.errors import CheckpointAbsent, StudyError
from pvlib_sam3.files import key_of, remembered
from pvlib_sam3.recipes import BackboneSettings

_FILES = [
    "config.json",
    "model*.safetensors*",
    "*processor_config.json",
    "*token*.json",
    "vocab.*",
    "merges.txt",
]


def locate(source: str, download: bool = True) -> Path:
    """The folder of `source`, a local folder or a hub name. A copy on disk is used without asking the hub."""
    if Path(source).is_dir():
        if not _has_weights(Path(source)):
            raise StudyError(
                f"{source} has no config.json with *.safetensors beside it. No pickle is loaded."
            )
        return Path(source)
    from huggingface_hub import snapshot_download

    cause = "it holds no safetensors weights"
    for local_only in (True, False) if download else (True,):
        try:
            folder = Path(snapshot_download(source, allow_patterns=_FILES, local_files_only=local_only))
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
        else:
            if _has_weights(folder):
                return folder
    raise CheckpointAbsent(
        f"{source} is not a folder, and the Hugging Face hub did not supply it ({cause}). If it is gated, as "
        f"SAM3 is, request access at https://huggingface.co/{source} and run `hf auth login`. To use a copy "
        "on disk, set backbone.checkpoint to its folder."
    )


def fingerprint(settings: BackboneSettings, work_dir: Path, download: bool = True) -> str:
    """Identifies the pretrained weights and their preprocessing by content, wherever they lie."""
    sources = [settings.source, *([settings.text_encoder] if settings.name == "sam2" else [])]
    return key_of(*(_folder_digests(locate(source, download), work_dir) for source in sources))


def digest(path: Path, work_dir: Path) -> str:
    """The file's SHA-256. Hashing SAM3 takes seconds, so the answer is kept until the file changes."""
    state = key_of(str(path.resolve()), path.stat().st_size, path.stat().st_ctime_ns)
    return remembered(work_dir / "checkpoints" / f"{state}.sha256.json", lambda: _sha256(path))


def _has_weights(folder: Path) -> bool:
    return (folder / "config.json").exists() and any(folder.glob("model*.safetensors"))


def _folder_digests(folder: Path, work_dir: Path) -> list[str]:
    # Video preprocessing plays no part, and a full download would differ from ours by that file.
    paths = sorted({path for pattern in _FILES for path in folder.glob(pattern) if "video" not in path.name})
    return [digest(path, work_dir) for path in paths]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
