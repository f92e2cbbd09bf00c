"""Paraphrases of the seed term: a shipped list, or ones that a local language model writes."""

import re
from collections.abc import Iterable
from typing import Any

from pvlib_sam3.errors import StudyError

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


def generate(model_name: str, term: str) -> list[str]:
    """Seeded raw replies of a transformers model, causal or encoder-decoder, on the CPU."""
    import torch
    import transformers as hf

    try:
        seq2seq = hf.AutoConfig.from_pretrained(model_name).is_encoder_decoder
        kind = hf.AutoModelForSeq2SeqLM if seq2seq else hf.AutoModelForCausalLM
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
