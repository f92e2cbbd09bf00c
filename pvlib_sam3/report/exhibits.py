"""Numbering the tables and figures of executed notebooks, and linking them to claims and to one another.

A caption carries what it describes in its metadata, so linking can be done again when any notebook is rerun.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import nbformat
from nbformat import NotebookNode

from pvlib_sam3.report.text import inert

EXHIBIT = "exhibit"  # the key of an output's metadata
FRONT_PAGE = "README.md"
_KINDS = {
    "tables": ("Table", {"csv": "CSV", "tex": "LaTeX"}),
    "figures": ("Figure", {"png": "PNG", "pdf": "PDF"}),
}
_ADDED = "navigation"  # tags the cells that are added here
_ANCHOR = re.compile(r'^<a id="section-\d+"></a>\n\n')


@dataclass(frozen=True)
class Exhibit:
    name: str  # as in "tables/claims"
    label: str  # as in "Table 5.9"
    notebook: str

    @property
    def anchor(self) -> str:
        return re.sub(r"\W", "-", self.label.lower())

    @property
    def link(self) -> str:
        return f"[{self.label}]({quote(self.notebook)}#{self.anchor})"


Exhibits = Mapping[str, Exhibit]


def caption(name: str, text: str, label: str = "", claims: Sequence[str] = (), folder: str = "") -> str:
    """Markdown for the table or figure `name`, with its downloads and the claims that rest on it."""
    kind, formats = _KINDS[name.partition("/")[0]]
    links = [f"[{shown}]({quote(folder + name)}.{suffix})" for suffix, shown in formats.items()]
    if claims:
        links.append(
            "Evidence for "
            + ", ".join(f"[{inert(claim)}]({FRONT_PAGE}#{claim_anchor(claim)})" for claim in claims)
        )
    return f"**{label or kind}.** {inert(text)} {' · '.join(links)}"


def claim_anchor(claim: str) -> str:
    return "claim-" + re.sub(r"\W", "-", claim.lower())


def links_to(exhibits: Exhibits, names: Iterable[str]) -> str:
    """To those of `names` that the report has."""
    return ", ".join(exhibits[name].link for name in names if name in exhibits)


def number(notebooks: Mapping[str, NotebookNode], claims: Mapping[str, Sequence[str]]) -> dict[str, Exhibit]:
    """Rewrite each caption in place, and return the exhibits by name. `claims` has each one's evidence."""
    exhibits: dict[str, Exhibit] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for file, notebook in notebooks.items():
        for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
            if "text" not in (about := output.get("metadata", {}).get(EXHIBIT, {})):
                continue
            name, chapter = about["name"], str(int(file[:2]))
            kind, anchor = _KINDS[name.partition("/")[0]][0], ""
            if name not in exhibits:  # a file that is written twice keeps its first number
                counts[kind, chapter] += 1
                exhibits[name] = Exhibit(name, f"{kind} {chapter}.{counts[kind, chapter]}", file)
                anchor = f'<a id="{exhibits[name].anchor}"></a>'
            resting = [claim for claim, evidence in claims.items() if name in evidence]
            output.data["text/markdown"] = anchor + caption(
                name, about["text"], exhibits[name].label, resting
            )
    return exhibits


def add_navigation(notebooks: Mapping[str, NotebookNode]) -> None:
    """Give each notebook its contents, and links to the previous one, the front page and the next."""
    for notebook in notebooks.values():
        notebook.cells = [cell for cell in notebook.cells if _ADDED not in cell.metadata.get("tags", [])]
    pages = [f"{title_of(file, notebook)}]({quote(file)})" for file, notebook in notebooks.items()]
    for place, notebook in enumerate(notebooks.values()):
        steps = [f"[Previous: {page}" for page in pages[:place][-1:]] + [f"[Front page]({FRONT_PAGE})"]
        way = " · ".join(steps + [f"[Next: {page}" for page in pages[place + 1 :][:1]])
        sections: list[str] = []
        for cell in notebook.cells:
            source = _ANCHOR.sub("", cell.source)
            if cell.cell_type == "markdown" and (heading := re.match("## (.+)", source)):
                sections.append(f"[{heading[1]}](#section-{len(sections) + 1})")
                cell.source = f'<a id="section-{len(sections)}"></a>\n\n{source}'
        contents = [_added("contents", "**Contents**\n\n- " + "\n- ".join(sections))] if sections else []
        title, *rest = notebook.cells or [_added("title", "")]
        notebook.cells = [_added("top", way), title, *contents, *rest, _added("foot", f"---\n\n{way}")]


def title_of(file: str, notebook: NotebookNode) -> str:
    titles = (re.match("# (.+)", cell.source) for cell in notebook.cells if cell.cell_type == "markdown")
    return next((title[1] for title in titles if title), inert(file.removesuffix(".ipynb")))


def _added(name: str, source: str) -> NotebookNode:
    return nbformat.v4.new_markdown_cell(source, id=f"{_ADDED}-{name}", metadata={"tags": [_ADDED]})
