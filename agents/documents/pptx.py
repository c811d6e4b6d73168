"""PowerPoint's pptx."""

import re
from collections.abc import Iterator
from typing import Any

from jitney.agents.documents import blocks, runs
from jitney.agents.documents.common import HIDDEN
from jitney.agents.documents.package import Package

_SLIDE = "\ufdd2"
"""It begins the paragraph that names a slide, as anydoc does not say where one begins."""


def pptx(package: Package) -> Iterator[str]:
    comments = []
    for number, (_, part) in enumerate(package.listed("sldId", "slide"), 1):
        _prepare(package, package.xml(part), number)
        for related in package.relations(part, "notesSlide", "diagramData", "chart"):
            runs.mark_runs(package.xml(related.part))
        for related in package.relations(part, "comments"):
            for comment in package.xml(related.part).iter("{*}cm"):
                comments.append(f"Slide {number}: {' '.join(' '.join(comment.itertext()).split())}")
    text = "\n".join(blocks.document_lines(package.save()))
    text = re.sub(f"(?m)^.*{_SLIDE}(.*)\n#+ ", r"# \1: ", text)  # with its title
    text = re.sub(f"(?m)^.*{_SLIDE}", "# ", text)
    yield re.sub("(?m)^> ", "Notes: ", text)
    if comments:
        yield from ("# Comments", *comments)


def _prepare(package: Package, slide: Any, number: int) -> None:
    runs.mark_runs(slide)
    for name in slide.iter("{*}cNvPr"):
        if name.attrib.pop("hidden", "0") in ("1", "true"):
            runs.mark_text(name.getparent().getparent(), HIDDEN)
    is_hidden = slide.attrib.pop("show", "1") in ("0", "false")
    runs.mark_text(slide, HIDDEN * is_hidden)  # grep shows a line without its heading
    label = package.parse(
        f'<p:sp xmlns:p="{slide.tag[1:].partition("}")[0]}"'
        ' xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"><p:txBody><a:p><a:r>'
        f"<a:t>{_SLIDE}Slide {number}{' (hidden)' * is_hidden}</a:t></a:r></a:p></p:txBody></p:sp>"
    )
    slide.find("{*}cSld/{*}spTree").insert(0, label)
