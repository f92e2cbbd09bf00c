import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment import phrases
from pvlib_sam3.experiment.phrases import candidate_phrases
from pvlib_sam3.study import Study


def study(folder, **selection):
    settings = {"name": "s", "backbone": {"name": "sam2"}, "data": {"name": "d"}, "work_dir": folder}
    return Study.model_validate(settings | {"selection": selection})


@pytest.fixture
def server(monkeypatch):
    """A loopback stand-in for the search: made-up names, matched by prefix, two to a page."""
    names = ["solar panel", "sun roof a", "sun roof b", "Sun Roof", "solar array deployment"]
    state = SimpleNamespace(requests=[], faults=[], waits=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            query = dict(parse_qsl(urlsplit(self.path).query))
            state.requests.append(query | {"agent": self.headers["User-Agent"]})
            hits = [
                {"id": f"test-{index}", "match": {"text": name}}  # no label or description, as can happen
                for index, name in enumerate(names)
                if name.lower().startswith(query["search"])
            ]
            end = int(query["continue"]) + 2
            page = {"search": hits[end - 2 : end]} | ({"search-continue": end} if end < len(hits) else {})
            status, wait, body = state.faults.pop(0) if state.faults else (200, "", json.dumps(page))
            self.send_response(status)
            self.send_header("Retry-After", wait or "0")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=state.waits.append, time=time.time))
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        state.url = f"http://127.0.0.1:{http.server_port}/w/api.php"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        http.shutdown()


def test_the_default_is_the_shipped_list_marked_unchecked(tmp_path):
    kept = candidate_phrases(study(tmp_path)).query("kept")
    assert len(kept) == 5 and kept.phrase.iloc[0] == "solar panels"
    assert set(kept.wikidata) == {"not checked"}
    assert kept.origin.iloc[1:].str.contains("model-written").all()


def test_repeats_are_one_candidate_and_one_is_too_few(tmp_path):
    table = candidate_phrases(study(tmp_path, paraphrases=["Solar  Panels", "PV", "pv "]))
    assert table.phrase.tolist() == ["solar panels", "PV"]
    with pytest.raises(StudyError, match="No usable paraphrase"):
        candidate_phrases(study(tmp_path, paraphrases=["SOLAR PANELS"]))


def test_alignment_keeps_exact_names_and_is_cached(tmp_path, server):
    aligned = study(
        tmp_path,
        paraphrases=["solar array", "sun roof"],
        wikidata_url=server.url,
        wikidata_contact="a@b.example",
    )
    table = candidate_phrases(aligned)
    assert table.wikidata.tolist() == ["test-0", "no entity", "test-3"]  # by singular; a prefix; on page two
    assert table.kept.tolist() == [True, False, True]
    first = server.requests[0]
    assert (first["action"], first["language"], first["limit"]) == ("wbsearchentities", "en", "50")
    assert "a@b.example" in first["agent"]
    server.requests.clear()
    assert candidate_phrases(aligned).equals(table) and not server.requests


def test_a_busy_server_is_waited_for(server):
    server.faults = [(429, "7", ""), (503, "3600", "")]
    assert phrases.find_entity("solar panel", server.url, "me")["id"] == "test-0"
    assert server.waits == [7, phrases.MAX_WAIT_S] and "maxlag" not in server.requests[0]


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([(429, "1", "")] * 4, "too many 429"),
        ([(200, "", json.dumps({"error": {"code": "x", "info": "bad language"}}))], "bad language"),
        ([(200, "", "<html>")], "Cannot search"),
        ([(403, "", "")], "403"),
    ],
)
def test_a_failed_search_is_an_error_and_is_not_remembered(tmp_path, server, faults, message):
    aligned = study(tmp_path, paraphrases=["sun roof"], wikidata_url=server.url, wikidata_contact="me")
    server.faults = list(faults)
    with pytest.raises(StudyError, match=message):
        candidate_phrases(aligned)
    assert candidate_phrases(aligned).wikidata.tolist() == ["test-0", "test-3"]


def test_replies_are_cut_down_to_short_phrases():
    replies = ["PV modules", '1. "A solar array."\nMore', "solar array", "", "this is a long sentence indeed"]
    assert phrases.short_phrases(replies) == ["solar array", "pv modules"]


def test_a_local_model_writes_seeded_paraphrases_once(tmp_path, monkeypatch):
    import tokenizers
    import torch
    import transformers as hf

    words = ["<end>", "sun", "roof", "cell"]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "cell")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    folder = tmp_path / "model"
    hf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>").save_pretrained(folder)
    torch.manual_seed(0)
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=4, n_embd=8, n_layer=1, n_head=1, **ids)).save_pretrained(
        folder
    )

    table = candidate_phrases(study(tmp_path / "a", language_model=str(folder)))
    assert table.kept.sum() == 5 and set(" ".join(table.phrase[1:]).split()) <= set(words[1:])
    assert candidate_phrases(study(tmp_path / "b", language_model=str(folder))).equals(table)
    monkeypatch.setattr(phrases, "generate", lambda *_: pytest.fail("the model was loaded again"))
    assert candidate_phrases(study(tmp_path / "a", language_model=str(folder))).equals(table)
