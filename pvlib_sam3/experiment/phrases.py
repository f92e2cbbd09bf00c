"""The phrases that prompt selection trains: the seed term and its paraphrases, aligned with Wikidata."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of, remembered, write_json
from pvlib_sam3.study import Selection, Study

NOT_CHECKED, NO_ENTITY = "not checked", "no entity"

# Written by a language model, and not checked against Wikidata.
SHIPPED = (
    "photovoltaic panels",
    "solar array",
    "photovoltaic system",
    "solar modules",
    "rooftop solar",
    "solar cells",
    "photovoltaic modules",
    "solar power installation",
)
INSTRUCTION = 'Give another name for "{term}".'
# Small models answer in sentences unless shown otherwise. The examples are not about PV, so suggest nothing.
EXAMPLES = (
    ("wind turbines", "wind generators"),
    ("parking lots", "car parks"),
    ("greenhouses", "glasshouses"),
)
SAMPLES = 32
MAX_WORDS = 4

PAGE_SIZE = 50  # the server's default is 7
MAX_PAGES = 3  # exact matches come first, so later pages hold only longer names
ATTEMPTS = 4
MAX_WAIT_S = 60
_REMEDY = "Try again later, or remove selection.wikidata_contact to run without the check."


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
        if not phrase or (name := singular(phrase.casefold())) in rows:
            continue
        wanted = sum(row["kept"] for row in rows.values()) < selection.candidates
        wikidata, entity = _align(phrase, selection, cache) if wanted else (NOT_CHECKED, "")
        rows[name] = {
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
            return list(SHIPPED), "shipped list (model-written)"
        return selection.paraphrases, "the study's list"
    if selection.paraphrases is not None:
        raise StudyError("Set selection.paraphrases or selection.language_model, not both.")
    # A local model can be replaced under the same name.
    files = [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(Path(model).glob("*"))
    ]
    key = key_of(model, files, term, INSTRUCTION, EXAMPLES, SAMPLES)
    replies = remembered(cache / f"replies-{key}.json", partial(generate, model, term))
    return short_phrases(replies), f"written by {Path(model).name}"


def _align(phrase: str, selection: Selection, cache: Path) -> tuple[str, str]:
    if not selection.wikidata_contact:
        return NOT_CHECKED, ""
    search = partial(find_entity, phrase, selection.wikidata_url, selection.wikidata_contact)
    entity = remembered(cache / f"wikidata-{key_of(selection.wikidata_url, phrase)}.json", search)
    if entity is None:
        return NO_ENTITY, ""
    return entity["id"], ": ".join(filter(None, [entity["label"], entity["description"]]))


def generate(model_name: str, term: str) -> list[str]:
    """Seeded raw replies of a transformers model, causal or encoder-decoder, on the CPU."""
    import torch
    import transformers as hf

    from pvlib_sam3.models.loading import quiet

    try:
        seq2seq = hf.AutoConfig.from_pretrained(model_name).is_encoder_decoder
        kind = hf.AutoModelForSeq2SeqLM if seq2seq else hf.AutoModelForCausalLM
        with quiet():
            model = kind.from_pretrained(model_name, use_safetensors=True, dtype=torch.float32).eval()
        tokenizer = hf.AutoTokenizer.from_pretrained(model_name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise StudyError(f"Cannot load selection.language_model {model_name!r}: {cause}") from error
    chat = []
    for example, answer in EXAMPLES:
        chat.append({"role": "user", "content": INSTRUCTION.format(term=example)})
        chat.append({"role": "assistant", "content": answer})
    chat.append({"role": "user", "content": INSTRUCTION.format(term=term)})
    inputs: Any
    if tokenizer.chat_template:
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    else:
        inputs = tokenizer("".join(f"{turn['content']}\n" for turn in chat), return_tensors="pt")
    # Left alone, a small model mostly repeats the term.
    echoes = [space + form for form in (term, term.capitalize(), term.title()) for space in ("", " ")]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        tokens = model.generate(
            input_ids=inputs["input_ids"],
            attention_mask=inputs["attention_mask"],
            do_sample=True,
            top_p=0.9,
            temperature=0.8,
            bad_words_ids=tokenizer(echoes, add_special_tokens=False)["input_ids"],
            max_new_tokens=12,
            num_return_sequences=SAMPLES,
        )
    start = 0 if seq2seq else inputs["input_ids"].shape[1]
    return list(tokenizer.batch_decode(tokens[:, start:], skip_special_tokens=True))


def short_phrases(replies: Iterable[str]) -> list[str]:
    """The replies that are a few plain words, in lower case, the most frequent first."""
    phrases = []
    for reply in replies:
        line = reply.strip().partition("\n")[0].lower()
        line = re.sub(r"^[\W\d]*(?:(?:an?|the) )?|\W+$", "", line)
        if re.fullmatch(r"[\w -]+", line) and len(line.split()) <= MAX_WORDS:
            phrases.append(" ".join(line.split()))
    return sorted(dict.fromkeys(phrases), key=phrases.count, reverse=True)


def find_entity(phrase: str, url: str, contact: str) -> dict[str, str] | None:
    """`id`, `label` and `description` of the first entity with this name or alias, or with its singular."""
    for term in dict.fromkeys([phrase, singular(phrase)]):
        offset = 0
        for _ in range(MAX_PAGES):
            page = _search(term, offset, url, contact)
            for hit in page["search"]:
                # The search also returns names that only begin with the term.
                names = [hit.get("match", {}).get("text", ""), hit.get("label", ""), *hit.get("aliases", [])]
                if term.casefold() in map(str.casefold, names):
                    return {key: hit.get(key, "") for key in ("id", "label", "description")}
            if "search-continue" not in page:
                break
            offset = page["search-continue"]
    return None


def singular(phrase: str) -> str:
    """The phrase with a regular English plural on its last word undone."""
    for plural, ending in ((r"ies$", "y"), (r"(ss|x|ch|sh)es$", r"\1"), (r"(?<!s)s$", "")):
        if re.search(plural, phrase):
            return re.sub(plural, ending, phrase)
    return phrase


def _search(term: str, offset: int, url: str, contact: str) -> dict[str, Any]:
    query = {"action": "wbsearchentities", "format": "json", "language": "en", "type": "item"}
    query |= {"search": term, "limit": str(PAGE_SIZE), "continue": str(offset)}
    headers = {"User-Agent": f"pvlib-sam3 ({quote(contact, safe='@:/+~ ')})"}
    retry = Retry(ATTEMPTS - 1, status_forcelist=(429, 503), backoff_factor=1, retry_after_max=MAX_WAIT_S)
    try:
        with requests.Session() as session:
            session.mount(url, HTTPAdapter(max_retries=retry))
            (reply := session.get(url, params=query, headers=headers, timeout=30)).raise_for_status()
            body = reply.json()
    except requests.RequestException as error:
        raise StudyError(f"Cannot search Wikidata at {url}: {error}. {_REMEDY}") from error
    if isinstance(body, dict) and isinstance(body.get("search"), list):
        return body
    problem = body.get("error", {}) if isinstance(body, dict) else {}  # errors come with HTTP 200
    raise StudyError(
        f"Wikidata refused the search for {term!r}: {problem.get('info', 'no results')}. {_REMEDY}"
    )
