"""Finding the Wikidata entity that a phrase names, through `wbsearchentities`."""

import re
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

import requests

from pvlib_sam3.errors import StudyError

PAGE_SIZE = 50  # the server's default is 7
MAX_PAGES = 3  # exact matches come first, so later pages hold only longer names
ATTEMPTS = 4
MAX_WAIT_S = 60.0
_REMEDY = "Try again later, or remove selection.wikidata_contact to run without the check."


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
    query = {"action": "wbsearchentities", "format": "json", "language": "en", "type": "item", "maxlag": "5"}
    query |= {"search": term, "limit": str(PAGE_SIZE), "continue": str(offset)}
    headers = {"User-Agent": f"pvlib-sam3 ({quote(contact, safe='@:/+~ ')})"}
    for attempt in range(1, ATTEMPTS + 1):
        try:
            reply = requests.get(url, params=query, headers=headers, timeout=30)
            if reply.status_code not in (429, 503):
                reply.raise_for_status()
                body = reply.json()
                if isinstance(body, dict) and isinstance(body.get("search"), list):
                    return body
                # Errors come with HTTP 200. `maxlag` means that the servers are behind: wait, as for 429.
                problem = body.get("error", {}) if isinstance(body, dict) else {}
                if problem.get("code") != "maxlag":
                    cause = problem.get("info", "its reply holds no results")
                    raise StudyError(f"Wikidata refused the search for {term!r}: {cause}. {_REMEDY}")
        except requests.RequestException as error:
            raise StudyError(f"Cannot search Wikidata at {url}: {error}. {_REMEDY}") from error
        wait_s = _retry_after(reply.headers.get("Retry-After", ""))
        if attempt == ATTEMPTS or wait_s > MAX_WAIT_S:
            break
        time.sleep(wait_s)
    raise StudyError(f"Wikidata is busy. {_REMEDY}")


def _retry_after(header: str) -> float:
    """Seconds to wait, from a header that holds seconds, a date or nothing."""
    if header.strip().isdecimal():
        return float(header)
    try:
        return max(0.0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    except (TypeError, ValueError):
        return 5.0
