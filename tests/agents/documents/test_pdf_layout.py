import io
import textwrap

import pypdf
import pytest
from samples import drawn, put, saved, shown

from jitney.agents.documents.common import Unconvertible
from jitney.agents.documents.pdf.geometry import Word
from jitney.agents.documents.pdf.lines import Phrase, spelled

LEFT = (
    "The tenant shall pay the rent on the first working day of each month, and shall keep the"
    " premises in good repair throughout the term of this lease and of any renewal."
)
RIGHT = (
    "If the landlord fails to maintain the structure, the tenant may withhold a reasonable part"
    " of the rent until all of the works are complete and have been inspected."
)
LEDGER = [
    ["Item", "Debit", "Credit"],
    ["rent", "700", ""],
    ["van", "", "90"],
    ["North", "1", "50,278"],
    ["fuel", "", "8"],
]
TABLE = [f"| {' | '.join(row)} |" for row in LEDGER]
TABLE.insert(1, "|---|---|---|")


def page(*commands, **more):
    return shown("pdf", drawn("".join(commands), **more))[1:]


def column(text, x, top=700, width=44):
    return [put(x, top - 12 * at, line) for at, line in enumerate(textwrap.wrap(text, width))]


def cells(rows, places=(72, 200, 300), top=700, **more):
    return [
        put(x, top - 14 * at, text, **more)
        for at, row in enumerate(rows)
        for x, text in zip(places, row, strict=True)
        if text
    ]


def line(x1, y1, x2, y2):
    return f"0.5 w {x1} {y1} m {x2} {y2} l S\n"


@pytest.mark.parametrize("order", [list, reversed, sorted], ids=["rows", "backwards", "columns"])
def test_a_value_beside_an_empty_cell_stays_in_its_own_column(order):
    assert page(*order(cells(LEDGER))) == TABLE


def test_columns_that_never_share_a_row_stay_apart():
    rows = [["rent", "700", ""], ["van", "", "90"], ["fuel", "5", ""]]
    assert page(*cells(rows))[2:] == ["| van |  | 90 |", "| fuel | 5 |  |"]


def test_values_that_are_flush_right_belong_to_the_heading_on_their_left():
    values = cells(LEDGER[1:], (72, 270, 360), top=686)
    assert page(*cells(LEDGER[:1]), *values) == TABLE


def test_a_typed_table_with_leaders_and_rules():
    typed = ["Item       Debit  Credit", "-" * 22, "rent ......  700", "van .......        90"]
    lines = page(*(put(72, 700 - 12 * at, text, font="M") for at, text in enumerate(typed)))
    assert lines == TABLE[:4]


def test_a_table_on_a_turned_page():
    turned = "0 1 -1 0 792 0 cm 1 0 0 1 0 -100 cm\n"
    assert page(turned, *cells(LEDGER), entries="/Rotate 90") == TABLE


def test_cells_that_wrap_in_a_ruled_table_are_one_row():
    rules = [line(70, y, 560, y) for y in (730, 712, 640, 570)]
    rules += [line(x, 730, x, 570) for x in (70, 116, 336, 560)]
    head = cells([["Term", "Ours", "Theirs"]], (72, 120, 340), top=717)
    first = [put(72, 700, "Rent"), *column(LEFT, 120), *column(RIGHT, 340)]
    second = [put(72, 628, "Works"), *column(RIGHT, 340, 628)]
    assert page(*rules, *head, *first, *second)[2:] == [
        f"| Rent | {LEFT} | {RIGHT} |",
        f"| Works |  | {RIGHT} |",
    ]


def test_thousands_that_are_parted_by_a_space_are_one_number():
    rows = [put(72, 700, "North"), put(200, 700, "1 234"), put(72, 686, "South")]
    assert page(*rows, put(208.34, 686, "567"))[::2] == ["| North | 1 234 |", "| South | 567 |"]


@pytest.mark.parametrize("is_by_line", [False, True], ids=["by column", "by line"])
def test_two_columns_of_prose_are_not_taken_for_a_table(is_by_line):
    lines = [*column(LEFT, 72), *column(RIGHT, 300)]
    if is_by_line:
        lines.sort(key=lambda command: -int(command.split()[5]))
    title = put(220, 740, "A lease of the ground floor")
    assert page(title, *lines) == ["A lease of the ground floor", LEFT, RIGHT]


def test_columns_of_short_sentences_are_no_table_either():
    left = ["The rent is due monthly.", "It is paid in advance, by transfer.", "No cash."]
    right = ["The landlord insures the building.", "He mends the roof too.", "That is all."]
    rows = list(zip(left, right, strict=True))
    assert page(*sorted(cells(rows, (100, 320)), key=lambda c: c.split()[4])) == left + right


def test_a_table_below_two_columns_is_not_cut_at_their_gutter():
    assert page(*column(LEFT, 72), *column(RIGHT, 300), *cells(LEDGER, top=620)) == [
        *(LEFT, RIGHT, *TABLE)
    ]


def test_a_table_beside_a_column_of_prose():
    assert page(*column(LEFT, 72), *cells(LEDGER, (320, 400, 480))) == [LEFT, *TABLE]


def test_long_labels_are_no_column_of_prose():
    rows = [[text, str(at), "x"] for at, text in enumerate(textwrap.wrap(LEFT, 44))]
    assert page(*cells(rows, (72, 320, 400)))[-1] == f"| {' | '.join(rows[-1])} |"


def test_digits_that_one_command_spreads_over_the_columns_stay_apart():
    assert page("BT /F 10 Tf 40 Tc 72 700 Td (123) Tj 0 -14 Td (456) Tj ET")[::2] == [
        *("| 1 | 2 | 3 |", "| 4 | 5 | 6 |")
    ]


def test_the_widest_cell_of_a_tight_table_keeps_to_its_column():
    rows = [["Year", "Name", "Tax"], ["20", "Al", "no"], ["Total", "Bo", "yes"]]
    assert page(*cells(rows, (72, 97.5, 140)))[-1] == "| Total | Bo | yes |"


def test_a_list_is_no_table():
    items = [["1.", "Pay the rent."], ["2.", "Keep the peace."]]
    assert page(*cells(items, (72, 90))) == ["1. Pay the rent.", "2. Keep the peace."]


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ([put(196, 703.5, "1", size=6), put(200, 700, "50,278")], "¹50,278"),
        ([put(231, 703.5, "1", size=6), put(200, 700, "50,278")], "50,278¹"),
        ([put(200, 700, "50,278"), put(231, 703.5, "a", size=6)], "50,278^(a)"),
        ([put(72, 700, "North"), put(300, 700, "1"), put(200, 700, "50,278")], "North  50,278  1"),
    ],
)
def test_a_number_stays_apart_from_its_neighbours(commands, expected):
    assert page(*commands) == [expected]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("", line(90, 703, 108, 703), "Fee ~~500~~ 400"),
        ("", "90 702.6 18 0.6 re f", "Fee ~~500~~ 400"),
        ("", line(90, 698.5, 108, 698.5), "Fee 500 400"),
        ("1 g ", "", "Fee [hidden: 500] 400"),
        ("3 Tr ", "", "Fee [hidden: 500] 400"),
        ("", "89 696 20 14 re f", "Fee [hidden: 500] 400"),
        ("89 696 20 14 re f 1 g ", "", "Fee 500 400"),
        ("0 0 1 1 re W n ", "", "Fee [hidden: 500] 400"),
    ],
    ids=["line", "bar", "underline", "white", "clear", "covered", "inverse", "clipped"],
)
def test_struck_and_hidden_text_is_marked(before, after, expected):
    middle = f"q {before}{put(91, 700, '500')} Q "
    assert page(put(70, 700, "Fee"), middle, put(111, 700, "400"), after) == [expected]


def test_a_value_that_was_painted_over_and_typed_again():
    original = put(91, 700, "500") + put(91, 600, "Signed in York")
    lines = page(original, "1 g 89 696 20 14 re f 0 g ", put(91, 700, "400"))
    assert lines == ["[hidden: 500] 400", "Signed in York"]


def test_comments_deletions_and_form_fields():
    box = "/Rect[70 697 90 710]"
    field = f"<</Type/Annot/Subtype/Widget/FT/Tx/T(Name)/V(Ann){box}>>"
    strike = f"<</Subtype/StrikeOut{box}/QuadPoints[70 709 90 709 70 697 90 697]/Contents(No)>>"
    more = {"entries": f"/Annots[{strike}{field}]", "catalog": "/AcroForm<</Fields[]>>"}
    assert page(put(72, 700, "500 400"), **more) == [
        *("~~500~~ 400", "Comment: No", "# Form fields", "Name: Ann")
    ]


def test_a_file_that_was_cut_short_is_refused():
    data = drawn(put(72, 700, "One"), put(72, 700, "Two"))
    with pytest.raises(Unconvertible, match="cut short"):
        shown("pdf", data[: data.index(b"(Two)")])


def test_a_page_with_many_megabytes_of_commands_is_read():
    assert page(" " * 9 * 2**20, put(72, 700, "Plan")) == ["Plan"]


def test_a_password_is_asked_for():
    writer = pypdf.PdfWriter(io.BytesIO(drawn(put(72, 700, "One"))))
    writer.encrypt("secret")
    with pytest.raises(Unconvertible, match="is encrypted"):
        shown("pdf", saved(writer.write))


def test_a_gridline_strikes_no_label_but_a_line_through_a_row_does():
    rule = line(72, 703, 400, 703)
    assert page(rule, put(200, 700, "350")) == ["350"]
    assert page(put(200, 700, "350"), rule) == ["~~350~~"]
    assert page(line(200, 703, 217, 703), put(200, 700, "350")) == ["~~350~~"]


def test_a_cell_that_spans_rows_stands_in_the_first():
    rows = [["North", "York", "1"], ["", "Bath", "2"], ["South", "Kent", "3"], ["", "Hove", "4"]]
    rules = [line(x, 710, x, 654) for x in (70, 190, 290, 340)]
    rules += [line(70, y, 340, y) for y in (710, 696, 654)]
    rules += [line(190, y, 340, y) for y in (682, 668)]
    assert page(*rules, *cells(rows))[2:] == [
        *("| South | Bath | 2 |", "|  | Kent | 3 |", "|  | Hove | 4 |")
    ]


def test_hebrew_words_in_an_english_line_keep_their_order():
    from_the_left = ["It", "says", "עולם", "שלום", "on", "top"]
    words = [
        Word(text, 30 * at, 30 * at + 27, 0, 10, at, False) for at, text in enumerate(from_the_left)
    ]
    assert spelled(Phrase(words)) == "It says שלום עולם on top"
