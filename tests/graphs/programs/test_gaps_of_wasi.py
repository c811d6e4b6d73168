"""Dates in a program are spelled as on Linux."""


def test_no_code_of_strftime_empties_the_text(python):
    form = "%-d %^b %Y,%l:%M%P|%-l|%k|%#d|%Q|%%l|%Z|5%"
    told = python(f"import datetime\nprint(f'{{datetime.datetime(2024, 3, 4, 17, 6):{form}}}')")
    assert told.strip() == "4 MAR 2024, 5:06pm|5|17|04|%Q|%l||5%"
