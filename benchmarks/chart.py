"""The medians as an SVG: a panel for each kind of work, with bars on a linear scale of its own."""

from html import escape

from benchmarks.report import CONTESTANTS, ROWS, Row
from benchmarks.results import ENGINE, OPEN_HANDS, SWE_REX, US, Results

_COLOURS = {US: "#0969da", ENGINE: "#afb8c1", SWE_REX: "#bf8700", OPEN_HANDS: "#8250df"}
_COLUMNS, _WIDTH, _HEIGHT, _TOP = 3, 300, 112, 48
_NAME, _BAR, _LINE = 76, 150, 19


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text.replace("`", ""))}</text>'


def _panel(results: Results, row: Row, x: int, y: int) -> list[str]:
    medians = {name: found for name in CONTESTANTS if (found := results.median(row.key, name))}
    title = row.title.replace("many", results.facts.get("created at once", "many"))
    shapes = [_text(x, y, title, 'font-weight="bold" font-size="13"')]
    for line, (name, value) in enumerate(medians.items(), 1):
        length, base = max(1, _BAR * value / max(medians.values())), y + line * _LINE
        shapes += [
            _text(x, base, name),
            f'<rect x="{x + _NAME}" y="{base - 11}" width="{length:.1f}" height="13" '
            f'fill="{_COLOURS[name]}"/>',
            _text(x + _NAME + length + 5, base, row.unit(value), 'font-weight="bold"' * (name == US)),
        ]
    return shapes


def draw(results: Results) -> str:
    rows = [row for row in ROWS if row.key in results.rows]
    width, height = _COLUMNS * _WIDTH + 16, _TOP + -(-len(rows) // _COLUMNS) * _HEIGHT
    shapes = [_text(16, 22, "Medians. Shorter is better, and each panel has its own scale.")]
    for index, row in enumerate(rows):
        line, column = divmod(index, _COLUMNS)
        shapes += _panel(results, row, 16 + column * _WIDTH, _TOP + 4 + line * _HEIGHT)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
            'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
