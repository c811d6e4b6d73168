"""A document that is a zip archive of XML parts, opened so that its parts can be changed."""

import io
import posixpath
import zipfile
from typing import Any, NamedTuple

from jitney.agents.documents.common import Unconvertible
from jitney.extras import require

MAX_UNPACKED = 256 * 2**20
MAX_MARKUP = 64 * 2**20
_RELATION_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


class Relation(NamedTuple):
    """A link from one part of a package to another."""

    id: str
    kind: str
    part: str


def attribute(element: Any, name: str) -> str:
    """An attribute by its name in any namespace, or ""."""
    return next((v for key, v in element.items() if key.rpartition("}")[2] == name), "")


def local_name(element: Any) -> str:
    """An element's tag without its namespace. A comment has none."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def like(element: Any, name: str) -> str:
    """The tag `name` in the namespace of `element`."""
    return f"{element.tag.rpartition('}')[0]}}}{name}"


class Package:
    """An open zip archive of XML parts, such as a docx file."""

    def __init__(self, data: bytes) -> None:
        self._etree = require("lxml.etree", "docs")
        self._parsed: dict[str, Any] = {}
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # zipfile never unpacks more than a member declares, so these sizes can be trusted.
            sizes = {member.filename: member.file_size for member in archive.infolist()}
            markup = sum(size for name, size in sizes.items() if name.endswith((".xml", ".rels")))
            if markup > MAX_MARKUP or sum(sizes.values()) > MAX_UNPACKED:
                raise Unconvertible(
                    f"unpacks past the limit of {MAX_UNPACKED >> 20} MB,"
                    f" or {MAX_MARKUP >> 20} MB of XML"
                )
            self.parts = {name: archive.read(name) for name in sizes}

    def xml(self, part: str) -> Any:
        """The part's root element. Changes to it are saved."""
        if part not in self._parsed:
            self._parsed[part] = self.parse(self.parts[part])
        return self._parsed[part]

    def parse(self, markup: str | bytes) -> Any:
        return self._etree.fromstring(markup, self._etree.XMLParser(resolve_entities=False))

    def relations(self, part: str, *kinds: str) -> list[Relation]:
        """The parts of these kinds that `part` refers to. The package itself is the part ""."""
        folder, name = posixpath.split(part)
        if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in self.parts:
            return []
        found = (
            Relation(
                link.get("Id"),
                link.get("Type").rpartition("/")[2],
                posixpath.normpath(posixpath.join(folder, link.get("Target"))).lstrip("/"),
            )
            for link in self.xml(listing).iter("{*}Relationship")
        )
        return [one for one in found if one.kind in kinds and one.part in self.parts]

    @property
    def main(self) -> str:
        return self.relations("", "officeDocument")[0].part

    def listed(self, tag: str, *kinds: str) -> list[tuple[Any, str]]:
        """The main part's elements that stand for its sheets or slides, each with its part."""
        parts = {one.id: one.part for one in self.relations(self.main, *kinds)}
        elements = self.xml(self.main).iter(f"{{*}}{tag}")
        return [(one, parts[id]) for one in elements if (id := one.get(_RELATION_ID)) in parts]

    def save(self) -> bytes:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, data in self.parts.items():
                root = self._parsed.get(name)
                archive.writestr(name, data if root is None else self._etree.tostring(root))
        return buffer.getvalue()
