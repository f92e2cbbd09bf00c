"""The phrases that prompt selection trains: the seed term and its paraphrases, aligned with Wikidata."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of, remembered, write_json
from pvlib_sam3.phrases import paraphrases
from pvlib_sam3.phrases.wikidata import find_entity
from pvlib_sam3.study import Selection, Study

NOT_CHECKED, NO_ENTITY = "not checked", "no entity"


def candidate_phrases(study: Study) -> pd.DataFrame:
    """A row a phrase: `phrase, origin, wikidata, entity, kept`.

    The seed term is always kept, then paraphrases in order up to `selection.candidates`. With alignment on,
    a paraphrase must name a Wikidata entity. `wikidata` is its id, "no entity" or "not checked".
    """
    selection = study.selection
    if selection is None:
        raise StudyError("The study has no `selection` section, so it has no candidate phrases.")
    cache = study.work_dir / "phrases"
    written, origin = _paraphrases(selection, cache)
    rows: dict[str, dict[str, Any]] = {}
    for typed in (selection.seed_term, *written):
        phrase = " ".join(typed.split())
        if not phrase or phrase.casefold() in rows:
            continue
        wanted = sum(row["kept"] for row in rows.values()) < selection.candidates
        wikidata, entity = _align(phrase, selection, cache) if wanted else (NOT_CHECKED, "")
        rows[phrase.casefold()] = {
            "phrase": phrase,
            "origin": origin if rows else "seed term",
            "wikidata": wikidata,
            "entity": entity,
            "kept": wanted and (not rows or wikidata != NO_ENTITY),
        }
    if sum(row["kept"] for row in rows.values()) < 2:
        raise StudyError(
            f"No usable paraphrase of {selection.seed_term!r} is left (origin: {origin}). "
            "List some in selection.paraphrases, or fix `phrase` and remove `selection`."
        )
    if selection.language_model or selection.wikidata_contact:
        write_json(_asked_marker(study, selection), True)
    return pd.DataFrame(rows.values())


def kept_phrases(study: Study) -> list[str]:
    candidates = candidate_phrases(study)
    return list(candidates.phrase[candidates.kept])


def known_candidates(study: Study, selection: Selection) -> list[str]:
    """For forecasts: `kept_phrases`, or stand-ins until the language model and Wikidata have been asked."""
    asks = selection.language_model or selection.wikidata_contact
    if asks and not _asked_marker(study, selection).exists():
        return [f"candidate {number}" for number in range(selection.candidates)]
    return kept_phrases(study)


def _asked_marker(study: Study, selection: Selection) -> Path:
    return study.work_dir / "phrases" / f"asked-{key_of(selection.model_dump())}.json"


def _paraphrases(selection: Selection, cache: Path) -> tuple[list[str], str]:
    model, term = selection.language_model, selection.seed_term
    if model is None:
        if selection.paraphrases is None:
            return list(paraphrases.SHIPPED), "shipped list (model-written)"
        return selection.paraphrases, "the study's list"
    if selection.paraphrases is not None:
        raise StudyError("Set selection.paraphrases or selection.language_model, not both.")
    # A local model can be replaced under the same name.
    files = [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(Path(model).glob("*"))
    ]
    key = key_of(model, files, term, paraphrases.INSTRUCTION, paraphrases.EXAMPLES, paraphrases.SAMPLES)
    replies = remembered(cache / f"replies-{key}.json", partial(paraphrases.generate, model, term))
    return paraphrases.short_phrases(replies), f"written by {Path(model).name}"


def _align(phrase: str, selection: Selection, cache: Path) -> tuple[str, str]:
    if not selection.wikidata_contact:
        return NOT_CHECKED, ""
    search = partial(find_entity, phrase, selection.wikidata_url, selection.wikidata_contact)
    entity = remembered(cache / f"wikidata-{key_of(selection.wikidata_url, phrase)}.json", search)
    if entity is None:
        return NO_ENTITY, ""
    return entity["id"], ": ".join(filter(None, [entity["label"], entity["description"]]))
