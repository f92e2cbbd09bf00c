"""A report folder as pages: HTML that works offline, and a README for GitHub."""

import re
from html import escape
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import nbformat
from nbconvert import HTMLExporter
from nbconvert.filters import markdown2html_mistune
from pygments.formatters import HtmlFormatter

from pvlib_sam3.report import front
from pvlib_sam3.report.text import inert, write_text
from pvlib_sam3.results import Results

# The cells alone, with their code folded unless tagged. nbconvert's full pages load scripts from the web.
_CELLS = """{% extends 'classic/base.html.j2' %}
{% block input_group %}<details{{ ' open' if 'unfolded' in cell.metadata.get('tags', []) }}>
<summary>code</summary>{{ super() }}</details>{% endblock %}
{% block data_widget_view %}{% endblock %}
{% block footer %}{% endblock %}"""


def write_pages(folder: str | Path) -> None:
    """Write html/NN_name.html for each executed notebook in `folder`, index.html and README.md."""
    results = Results(folder)
    folder, title = results.folder, results.study.title or results.study.name
    exporter = HTMLExporter(
        template_name="classic",
        raw_template=_CELLS,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    notebooks = sorted(folder.glob("[0-9][0-9]_*.ipynb"))
    for notebook in notebooks:
        cells, _ = exporter.from_notebook_node(nbformat.read(notebook, as_version=4))
        body = f'<nav><a href="index.html">{escape(title)}</a></nav>{cells}'
        page = _page(f"{notebook.stem}: {title}", _relink(body, folder, "../"))
        write_text(folder / "html" / f"{notebook.stem}.html", page)
    markdown = _front_page(results, title, notebooks)
    write_text(folder / "README.md", markdown)
    body = markdown2html_mistune(markdown)
    for verdict in front.VERDICTS:
        body = body.replace(
            f"<strong>{verdict}</strong>", f'<strong class="verdict {verdict}">{verdict}</strong>'
        )
    write_text(folder / "index.html", _page(title, _relink(body, folder, "")))


def _front_page(results: Results, title: str, notebooks: list[Path]) -> str:
    folder = results.folder
    figure = f"![Scores by prompt]({front.MAIN_FIGURE})\n\n*{front.MAIN_CAPTION}*"
    sections = {
        "Claims": front.ledger_section(folder),
        "Main figure": figure if (folder / front.MAIN_FIGURE).exists() else "",
        "Departures from the paper": front.departures_section(results),
        "Not run": front.not_run_section(results),
        "Notebooks": "\n".join(f"- [{inert(path.stem)}]({quote(path.name)})" for path in notebooks),
        "Tables": _links(folder / "tables", ".csv", ".tex"),
        "Figures": _links(folder / "figures", ".png", ".pdf"),
        "Settings": "[study.yaml](study.yaml) holds every setting that bears on a result.",
        "Credit": front.credit_section(results),
    }
    parts = [f"## {heading}\n\n{text.strip()}" for heading, text in sections.items() if text]
    return "\n\n".join([f"# {inert(title)}", front.provenance_section(results), *parts]) + "\n"


def _links(folder: Path, first: str, second: str) -> str:
    """Each file of the first kind, with its twin of the second kind where it has one."""
    links = []
    for path in sorted(folder.glob(f"*{first}")):
        address = f"{folder.name}/{quote(path.stem)}"
        twin = f" ([{second[1:]}]({address}{second}))" if path.with_suffix(second).exists() else ""
        links.append(f"[{inert(path.stem)}]({address}{first}){twin}")
    return " · ".join(links)


def _relink(html: str, folder: Path, root: str) -> str:
    """Point links at the rendered notebooks, and unlink the notebooks that have not run."""

    def relink(link: re.Match[str]) -> str:
        target, text = link.groups()
        if not target.endswith(".ipynb"):
            return f'<a href="{root}{target}">{text}</a>'
        page = f"html/{target.removesuffix('.ipynb')}.html"
        return f'<a href="{root}{page}">{text}</a>' if (folder / target).exists() else text

    return re.sub(r'<a href="([^"#:/][^":]*)">(.*?)</a>', relink, html)


def _page(title: str, body: str) -> str:
    style = (files(__package__) / "page.css").read_text(encoding="utf-8")
    style += HtmlFormatter().get_style_defs(".highlight")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{style}</style></head>\n<body>{body}</body></html>\n"
    )
