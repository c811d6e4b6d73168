"""Tables: neighbouring lines whose phrases stand in columns."""

import math
from bisect import bisect, insort
from collections.abc import Iterator
from itertools import accumulate, pairwise

from jitney.agents.documents.pdf.geometry import Rules
from jitney.agents.documents.pdf.lines import Line, Phrase

Cell = list[Phrase]
"""The lines of a cell, from the top."""
Row = list[Cell]

_MAX_GAP = 5
"""Between two lines of a table, in heights of their letters."""


def find(lines: list[Line]) -> Iterator[tuple[int, int]]:
    """The range of lines of each table."""
    start = 0
    while start < len(lines):
        end = _end(lines, start) if len(lines[start].phrases) > 1 else start
        if end > start + 1:
            yield start, end
        start = max(end, start + 1)


def rows(lines: list[Line], rules: Rules) -> list[Row]:
    """The cells of a table. All rows have the same number."""
    borders = _borders(lines, rules)
    grid = [_placed(line, borders) for line in lines]
    _join_strays(grid, lines[0].size)
    _join_columns(grid, lines, rules)
    joined = _join_lines(grid, lines, rules)
    _raise_merged_cells(joined, rules)
    return joined


def _end(lines: list[Line], start: int) -> int:
    """Where a table ends that begins at `start`; or `start`, if none does."""
    fullest = lines[start]
    last = start
    across = 0  # how many lines since the last row run across its columns
    end = start + 1
    for at in range(start + 1, len(lines)):
        line = lines[at]
        gap = (line.baseline - lines[at - 1].baseline) / max(line.size, lines[at - 1].size)
        if gap > _MAX_GAP:
            break
        if len(line.phrases) > 1:
            follows_closely = gap < 2.5 and not across
            if not (_share_a_gap(line, fullest) and (follows_closely or _fits(line, fullest))):
                break
            fullest = max(line, fullest, key=lambda one: len(one.phrases))
            last = at
            across = 0
            end = at + 1
        elif (
            gap > 1.5 and line.phrases[0].text.endswith(".") and line.left < fullest.phrases[1].left
        ):
            break
        elif sum(line.phrases[0].overlaps(other) for other in fullest.phrases) > 1:
            across += 1
            if across > 1 or gap > 2.5:
                break
        elif end == at and gap < 2.2 and _hangs_on(line, fullest, gap):
            end = at + 1
    return end if last > start else start


def _hangs_on(line: Line, row: Line, gap: float) -> bool:
    """A lone phrase below a table is part of it: a last value, or the rest of a cell."""
    if line.left > row.phrases[0].right or gap < 0.8:
        return True
    return gap < 1.5 and line.phrases[0].starts_in_lower_case


def _gaps(line: Line) -> list[tuple[float, float]]:
    return [(before.right, after.left) for before, after in pairwise(line.phrases)]


def _share_a_gap(line: Line, other: Line) -> bool:
    is_beside = line.right < other.phrases[1].left or other.right < line.phrases[1].left
    return is_beside or any(a < d and c < b for a, b in _gaps(line) for c, d in _gaps(other))


def _fits(line: Line, other: Line) -> bool:
    """Each phrase of either line stands over at most one of the other."""
    return all(
        sum(phrase.overlaps(theirs) for theirs in second.phrases) <= 1
        for first, second in ((line, other), (other, line))
        for phrase in first.phrases
    )


def _borders(lines: list[Line], rules: Rules) -> list[float]:
    """Where the columns part. Each gap of each line holds one, so no two phrases share a cell."""
    full = [line for line in lines if len(line.phrases) > 1]
    phrases = [phrase for line in full for phrase in line.phrases]
    strips = _strips(phrases)
    borders = [(a + b) / 2 for a, b, crossing in strips if not crossing]
    # A heading that spans columns closes their gutter. The border goes where the fewest cross it.
    gaps = sorted((gap for line in full for gap in _gaps(line)), key=lambda gap: gap[1] - gap[0])
    for left, right in gaps:
        if bisect(borders, left) == bisect(borders, right):
            inside = [strip for strip in strips if left <= strip[0] and strip[1] <= right]
            a, b, _ = min(inside, key=lambda s: (s[2], s[0] - s[1]), default=(left, right, 0))
            insort(borders, (a + b) / 2)
    return _with_empty_columns(borders, strips, lines, rules)


def _strips(phrases: list[Phrase]) -> list[tuple[float, float, int]]:
    """The strips between the edges of all phrases, each with the number that cross it."""
    edges = sorted([(p.left, 1) for p in phrases] + [(p.right, -1) for p in phrases])
    counts = accumulate(change for _, change in edges)
    return [
        (left, right, count)
        for ((left, _), (right, _)), count in zip(pairwise(edges), counts, strict=False)
        if right > left
    ]


def _with_empty_columns(
    borders: list[float], strips: list[tuple[float, float, int]], lines: list[Line], rules: Rules
) -> list[float]:
    """`borders` with those of ruled columns that are empty, as one may be on a later page."""
    line = lines[len(lines) // 2]
    for left, right, crossing in strips:
        places = [] if crossing else [rule.at for rule in rules.down(left, right, line.middle)]
        if wide := [(a, b) for a, b in pairwise(places) if b - a > 2.5 * line.size]:
            borders = [x for x in borders if not left < x < right]
            borders += [wide[0][0], *(b for _, b in wide)]
    return sorted(borders)


def _placed(line: Line, borders: list[float]) -> Row:
    """A phrase that spans columns stands in the first. One that only juts out does not move."""
    row: Row = [[] for _ in range(len(borders) + 1)]
    for phrase in (part for whole in line.phrases for part in _parted(whole, borders, line)):
        inset = min((phrase.right - phrase.left) / 3, 1.5 * line.size)
        row[bisect(borders, phrase.left + inset)].append(phrase)
    return row


def _parted(phrase: Phrase, borders: list[float], line: Line) -> Iterator[Phrase]:
    """The cells of a phrase in a crowded row: its gap at a border is wider than a space."""
    start = 0
    for at, (before, word) in enumerate(pairwise(phrase.words), 1):
        space = word.size * (0.9 if word.is_monospaced else 0.33)
        near = 0.5 * word.size
        is_at_border = bisect(borders, before.right - near) != bisect(borders, word.left + near)
        is_wide = word.left - before.right > space and len(before.text) > 1
        if is_at_border and is_wide and len(line.phrases) > 2:
            yield Phrase(phrase.words[start:at])
            start = at
    yield Phrase(phrase.words[start:]) if start else phrase


def _join_strays(grid: list[Row], size: float) -> None:
    """A few words that each stand just after a cell are the ends of those cells, not a column."""
    for at in reversed(range(1, len(grid[0]))):
        filled = [row for row in grid if row[at]]
        if 0 < len(filled) < len(grid) / 2 and not grid[0][at]:
            gaps = (_gap_before(row, at) for row in filled)
            if all(gap < 0.6 * size for gap in gaps) and not any(
                r[at][0].is_number for r in filled
            ):
                for row in grid:
                    cell = row.pop(at)
                    if cell:
                        next(filter(None, reversed(row[:at]))).extend(cell)


def _gap_before(row: Row, at: int) -> float:
    before = [phrase for cell in row[:at] for phrase in cell]
    return row[at][0].left - before[-1].right if before else math.inf


def _join_columns(grid: list[Row], lines: list[Line], rules: Rules) -> None:
    """Join a heading and its values where they are aligned differently, and so miss each other.

    Values that are flush right stand nearest to the next heading. So they are paired by order.
    """
    at = 0
    while at + 1 < len(grid[0]):
        end = at
        while end + 1 < len(grid[0]) and _are_one(grid, end, lines, rules):
            end += 1
        # With a column to spare, it is the labels on the left that have no heading.
        is_spare = (end - at) % 2 == 0 and not grid[0][at]
        if end > at and not is_spare:
            for row in grid:
                row[at] += row.pop(at + 1)
        else:
            at += 1


def _are_one(grid: list[Row], at: int, lines: list[Line], rules: Rules) -> bool:
    """The column `at` and the next never share a row, and are in one box or under one heading."""
    first = [number for number, row in enumerate(grid) if row[at]]
    second = [number for number, row in enumerate(grid) if row[at + 1]]
    if not first or not second or set(first) & set(second):
        return False
    right = min(grid[number][at][-1].right for number in first)
    left = max(grid[number][at + 1][0].left for number in second)
    line = lines[max(first[0], second[0])]
    if rules.down(right, left, line.middle):
        return False
    if len(rules.down(line.left, line.right, line.middle)) >= len(line.phrases) - 1 > 0:
        return True
    upper, lower = sorted((first, second))
    below_top = (p for number in upper if number for p in grid[number][at] + grid[number][at + 1])
    return upper[-1] < min(lower[0], 3) and not any(phrase.is_number for phrase in below_top)


def _join_lines(grid: list[Row], lines: list[Line], rules: Rules) -> list[Row]:
    """Make one row of the lines over which its cells wrap."""
    columns = _stacked(grid)
    widths = [max((p.right - p.left for p in column), default=0) for column in columns]
    starts = [min((p.left for p in column), default=math.inf) for column in columns]
    bands = [[grid[0]]]
    for row, (above, line) in zip(grid[1:], pairwise(lines), strict=True):
        if _interlocks(bands[-1][-1], row, line.baseline - above.baseline, line.size):
            bands[-1][-1] = _stacked([bands[-1][-1], row])
            continue
        places = ((phrase.left + phrase.right) / 2 for phrase in line.phrases)
        is_ruled = any(
            rules.across(above.middle, line.baseline - 0.6 * line.size, x) for x in places
        )
        if is_ruled or line.baseline - above.baseline > 1.8 * line.size:
            bands.append([])
        bands[-1].append(row)
    joined: list[Row] = []
    for band in bands:
        if len(bands) >= 3 and _is_one_row(band, widths):
            joined.append(_stacked(band))
            continue
        joined.append(band[0])
        for row in band[1:]:
            if _goes_on(joined[-1], row, starts):
                joined[-1] = _stacked([joined[-1], row])
            else:
                joined.append(row)
    return joined


def _raise_merged_cells(rows: list[Row], rules: Rules) -> None:
    """A ruled cell that spans rows stands in the first, wherever its text is set."""
    baselines = [[phrase.words[0].baseline for cell in row for phrase in cell] for row in rows]
    for at in reversed(range(1, len(rows))):
        for column, cell in enumerate(rows[at]):
            if cell and not rows[at - 1][column]:
                bottom = min(baselines[at]) - 0.6 * cell[0].words[0].size
                if _spans(cell[0], max(baselines[at - 1]), bottom, rules):
                    rows[at - 1][column] = cell
                    rows[at][column] = []


def _spans(phrase: Phrase, top: float, bottom: float, rules: Rules) -> bool:
    """The rule between two heights stops at a side of the phrase's box."""
    if rules.across(top, bottom, (phrase.left + phrase.right) / 2):
        return False
    y = phrase.words[0].baseline
    sides = rules.down(-math.inf, phrase.left, y)[-1:] + rules.down(phrase.right, math.inf, y)[:1]
    return any(
        side.start < top and min(abs(rule.start - side.at), abs(rule.end - side.at)) < 2
        for rule in rules.all_across(top, bottom)
        for side in sides
    )


def _stacked(rows: list[Row]) -> Row:
    return [[phrase for cell in cells for phrase in cell] for cells in zip(*rows, strict=True)]


def _interlocks(above: Row, row: Row, distance: float, size: float) -> bool:
    """A row is half a line below the last, as values are beside a label that wraps."""
    return distance < 0.8 * size and not any(
        upper and cell and upper[-1].is_number for upper, cell in zip(above, row, strict=True)
    )


def _is_one_row(band: list[Row], widths: list[float]) -> bool:
    """The lines between two rules are one row: each cell wraps where it has to."""
    columns = _stacked(band)
    is_level = len({len(column) for column in columns if column}) == 1
    for column, width in zip(columns, widths, strict=True):
        for above, below in pairwise(column):
            is_forced = above.right - above.left + _room_for(below) > 0.9 * width
            is_sentence = below.starts_in_lower_case and len(above.words) > 1
            if above.is_number or not (is_sentence or (is_forced and not is_level)):
                return False
    return True


def _goes_on(above: Row, row: Row, starts: list[float]) -> bool:
    """A line with no rule above it holds the rest of cells that had no room for it."""
    shared = [at for at, cell in enumerate(row) if cell and above[at]]
    if not shared or len(shared) == max(sum(map(bool, above)), sum(map(bool, row))):
        return False
    for at in shared:
        last = above[at][-1]
        phrase = row[at][0]
        is_full = last.right + _room_for(phrase) + 2 * last.words[0].size > min(
            starts[at + 1 :], default=0
        )
        if not (phrase.starts_in_lower_case and len(last.words) > 1 and is_full):
            return False
    return True


def _room_for(phrase: Phrase) -> float:
    """The width of its first word, with a space."""
    word = phrase.words[0]
    return word.right - word.left + 0.3 * word.size
