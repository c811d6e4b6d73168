from samples import drawn, put


def test_search_finds_a_word_that_a_pdf_hyphenates(told):
    lines = put(72, 700, "The tenant shall give an indem-") + put(72, 688, "nity to the landlord.")
    files = {"lease.pdf": drawn(put(72, 740, "Lease") + lines), "other.txt": "Nothing."}
    assert "indem-nity" in told(files, "search", query="indemnity")
