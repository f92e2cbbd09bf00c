import re
from html import unescape

from nbconvert.filters import markdown2html_mistune

from pvlib_sam3.report.text import inert
from tests.report.support import AWKWARD


def test_text_survives_a_markdown_table_as_typed():
    html = markdown2html_mistune(f"| a |\n|--|\n| {inert(AWKWARD)} |")
    (cell,) = re.findall("<td>(.*?)</td>", html, re.S)
    assert "<" not in cell
    assert unescape(cell) == AWKWARD
