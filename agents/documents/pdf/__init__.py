"""PDF. PDFium reads and draws it, and this package finds the order in which a person reads a page.

`words` takes the words from PDFium, `lines` puts them side by side, `columns` parts columns of
prose, `tables` finds tables, and `prose` joins lines into paragraphs. `document` leads them.
Distances are in points, and are compared with the size of the letters near them.
"""
