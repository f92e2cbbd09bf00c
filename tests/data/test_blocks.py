import pytest

from pvlib_sam3.data.blocks import read_block_table
from pvlib_sam3.data.manifest import BlockTable
from pvlib_sam3.errors import StudyError

TABLE = "id,district,area\n027177,Zürich,1.5\nCafé,Bern,2\n"


def read(folder, text, encoding="utf-8"):
    (folder / "tiles.csv").write_bytes(text.encode(encoding))
    table = BlockTable(file="tiles.csv", image_column="id", block_column="district")
    return read_block_table(folder / "tiles.csv", table, ["027177", "Café", "unlisted"])


@pytest.mark.parametrize(
    "text",
    [
        *(TABLE.replace(",", separator) for separator in (",", ";", "\t", "|", " , ")),
        *(TABLE.replace("\n", end) for end in ("\r\n", "\r", "\n,,\n\n", ",,\n")),
        TABLE.upper(),
        "sep=;\nTiles, by district\n\n" + TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace("Café", "images\\Cafe\u0301.TIF"),
        TABLE.replace(",Bern", ', "Bern"'),
        TABLE + TABLE,
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == {"027177": "zürich", "Café": "bern"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("027177", "27177"), "leading zeros"),
        (TABLE.replace("Bern", "Bern, Nord"), "Line 3 .* does not fit"),
        (TABLE.replace("Zürich", '"Zürich'), "Cannot read"),
        (TABLE.replace("area", "district"), "once each"),
        (TABLE + "café,Genf", "both bern and genf"),
        ("id,district\n", "none of the images"),
        ("", "needs the columns"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(StudyError, match=message):
        read(tmp_path, text)


def test_another_encoding_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(StudyError, match="Save it as UTF-8"):
        read(tmp_path, TABLE, "cp1252")
