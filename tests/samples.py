"""Small documents, made as a test needs them."""

import io
import zipfile
from urllib.parse import quote

from jitney.agents.documents.formats import convert


def shown(kind, data):
    """The lines that the tools see in a document."""
    return convert(f".{kind}", data.encode() if isinstance(data, str) else data, 10**7).split("\n")


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(parts):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as z:
        for name, content in parts.items():
            z.writestr(name, content)
    return buffer.getvalue()


def put(x, y, words, size=10, font="F"):
    """The commands that draw words. The font F is Helvetica, and M is Courier."""
    return f"BT /{font} {size} Tf {x} {y} Td ({words}) Tj ET\n"


def drawn(*pages, entries="", catalog=""):
    """A PDF whose pages have these drawing commands, and these further entries."""
    fonts = "".join(
        f"/{key}<</Type/Font/Subtype/Type1/BaseFont/{name}>>"
        for key, name in (("F", "Helvetica"), ("M", "Courier"))
    )
    kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>",
    ]
    for page in pages:
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents {len(objects) + 2} 0 R"
            f"/Resources<</Font<<{fonts}>>>>{entries}>>",
            f"<</Length {len(page)}>>stream\n{page}\nendstream",
        ]
    text = "%PDF-1.4\n"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{each}\nendobj\n"
    trailer = f"trailer<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF"
    return (text + table + trailer).encode()


def open_document(kind, body, styles="", header=""):
    names = ("office", "style", "table", "text")
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in names)
    return zipped(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "content.xml": f"<office:document-content {spaces}>"
            f"<office:automatic-styles>{styles}</office:automatic-styles>"
            f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
            "</office:document-content>",
            "styles.xml": f"<office:document-styles {spaces}><office:master-styles>"
            f'<style:master-page style:name="Standard"><style:header>{header}</style:header>'
            "</style:master-page></office:master-styles></office:document-styles>",
        }
    )


def e_book(page, css="", name="a.xhtml", others=None):
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfile full-path="a.opf"/></container>',
            "a.opf": f'<package><manifest><item id="a" href="{quote(name)}"'
            ' media-type="application/xhtml+xml"/></manifest>'
            '<spine><itemref idref="a"/></spine></package>',
            name: page,
            "a.css": css,
            **(others or {}),
        }
    )
