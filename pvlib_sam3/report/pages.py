"""A report folder as pages: HTML that works offline, and a README for GitHub."""

import re
from html import escape, unescape
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote, unquote

import nbformat
from nbconvert import HTMLExporter
from nbconvert.filters import markdown2html_mistune
from pygments.formatters import HtmlFormatter

from pvlib_sam3.report import exhibits, front
from pvlib_sam3.report.article import article, slug
from pvlib_sam3.report.exhibits import EXHIBIT, FRONT_PAGE
from pvlib_sam3.report.explorer import EXPLORER, explorer_body
from pvlib_sam3.report.staging import stamped
from pvlib_sam3.report.text import write_text
from pvlib_sam3.results import Results

# The cells alone, with their code folded unless tagged. nbconvert's full pages load scripts from the web.
_CELLS = """{% extends 'classic/base.html.j2' %}
{% block codecell %}{% if 'parameters' not in cell.metadata.get('tags', []) | join %}
{{ super() }}{% endif %}{% endblock %}
{% block input_group %}<details{{ ' open' if 'unfolded' in cell.metadata.get('tags', []) }}>
<summary>code</summary>{{ super() }}</details>{% endblock %}
{% block data_widget_view %}{% endblock %}
{% block footer %}{% endblock %}"""


def write_pages(folder: str | Path) -> None:
    """Link the executed notebooks in `folder`, and write their pages, the explorer and the front page."""
    results = Results(folder)
    folder, title = results.folder, results.study.title or results.study.name
    notebooks = {path.name: nbformat.read(path, 4) for path in sorted(folder.glob("[0-9][0-9]_*.ipynb"))}
    evidence = {part.claim: part.evidence.split() for part in front.read_parts(folder).itertuples()}
    numbered = exhibits.number(notebooks, evidence)
    exhibits.add_navigation(notebooks)
    titles = {file: exhibits.title_of(file, notebook) for file, notebook in notebooks.items()}
    exporter = HTMLExporter(
        template_name="classic",
        raw_template=_CELLS,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    for file, notebook in notebooks.items():
        nbformat.write(stamped(notebook, file), folder / file)
        body, _ = exporter.from_notebook_node(_with_saved_figures(notebook))
        page = _page(f"{unescape(titles[file])}: {title}", _relink(body, folder, "../"))
        write_text(folder / "html" / f"{Path(file).stem}.html", page)
    if body := explorer_body(results):
        write_text(
            folder / EXPLORER,
            _page(f"Tile explorer: {title}", f'<p><a href="../index.html">Front page</a></p>{body}'),
        )
    else:
        (folder / EXPLORER).unlink(missing_ok=True)
    write_text(folder / FRONT_PAGE, markdown := article(results, titles, numbered))
    body = re.sub(
        r'<h2 id="[^"]*">([^<]*)',
        lambda found: f'<h2 id="{slug(unescape(found[1]))}">{found[1]}',
        markdown2html_mistune(markdown),
    )
    body = re.sub(r'<a class="anchor-link".*?</a>', "", body)
    body = re.sub(r"<table>(?=\s*<thead>\s*<tr>\s*<th[^>]*>Claim<)", '<table class="ledger">', body)
    write_text(folder / "index.html", _page(title, _relink(body, folder, "")))


def _with_saved_figures(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """A page shows the sharp PNG beside it, and does not carry the notebook's small copy."""
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if "image/png" in output.get("data", {}) and (about := output.metadata.get(EXHIBIT)):
            shown = output.metadata["image/png"]
            look = f'alt="{escape(shown["alt"])}" width="{int(shown["width"])}"'
            output.data = {"text/html": f'<img src="../{quote(about["name"])}.png" {look}>'}
    return notebook


def _relink(html: str, folder: Path, root: str) -> str:
    """Point links at the rendered pages, and unlink the notebooks that have not run."""

    def relink(link: re.Match[str]) -> str:
        target, anchor, text = link.groups()
        if target.endswith(".ipynb"):
            if not (folder / unquote(target)).exists():
                return text
            target = f"html/{target.removesuffix('.ipynb')}.html"
        return f'<a href="{root}{"index.html" if target == FRONT_PAGE else target}{anchor}">{text}</a>'

    for verdict in front.VERDICTS:
        html = html.replace(
            f"<strong>{verdict}</strong>", f'<strong class="verdict {verdict}">{verdict}</strong>'
        )
    # On a narrow screen, a table or figure scrolls by itself and keeps its size.
    html = re.sub(r"(?s)<table\b.*?</table>|<img\b[^>]*>", r'<div class="wide">\g<0></div>', html)
    return re.sub(r'<a href="([^"#:/][^"#:]*)([^":]*)">(.*?)</a>', relink, html)


def _page(title: str, body: str) -> str:
    style = (files(__package__) / "page.css").read_text(encoding="utf-8")
    style += HtmlFormatter().get_style_defs(".highlight")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{style}</style></head>\n<body>{body}</body></html>\n"
    )
