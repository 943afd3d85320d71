"""The folder of files beside a report's page."""

import csv
import io
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from markupsafe import Markup
from matplotlib.figure import Figure

from configs.errors import BadInput
from configs.paths import replacing, write_whole
from tanken.reports.tables import Table

MANIFEST = ".written"  # the names of the last report's files
POINT = re.compile(r"(\nL \d+\.\d\d)\d+( \d+\.\d\d)\d+ ")  # of a path; its last digits are a third of the page
FORMULA = re.compile(r"\s*[=+@-]")


class Exports:
    """It replaces what the last report wrote there, and leaves the user's own files alone."""

    def __init__(self, folder: Path, smooth: bool) -> None:
        self.folder, self.shown = folder, "smoothed" if smooth else "plain"
        self._files: dict[str, bytes] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None

    def add_figure(self, name: str, figure: Figure) -> Markup:
        """Adds its PDF, and returns it for the page. matplotlib escapes the text in it."""
        figure.savefig(
            svg := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
        for axes in figure.axes:
            for artist in axes.get_children():
                if artist.get_gid() not in (None, self.shown):
                    artist.set_visible(False)
        figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        self._add(name, ".pdf", pdf.getvalue())
        text = POINT.sub(r"\1\2", "<svg" + svg.getvalue().partition("<svg")[2])
        return Markup(re.sub(r'<g id="(?=plain|smoothed)', '<g class="', text))

    def add_table(self, name: str, table: Table) -> Table:
        self._add(name, ".tex", table.latex().encode())
        self._add(name, ".md", table.markdown().encode())
        return table

    def add_rows(self, name: str, rows: list[dict[str, Any]]) -> None:
        """As CSV. A spreadsheet would run text that begins like a formula, so that gets an apostrophe."""

        def cells(values: Iterable[Any]) -> list[Any]:
            return [f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value for value in values]

        columns, text = list(dict.fromkeys(name for row in rows for name in row)), io.StringIO()
        csv.writer(text).writerows([cells(columns), *(cells(map(row.get, columns)) for row in rows)] if rows else [])
        self._add(name, ".csv", text.getvalue().encode("utf-8-sig", "replace"))

    def write(self) -> None:
        manifest = self.folder / MANIFEST
        stale = set(manifest.read_text("utf-8", "replace").split()) - self._files.keys() if manifest.exists() else set()
        for path in self.folder.iterdir():
            if path.name in stale:
                path.unlink(missing_ok=True)
        write_whole(manifest, "\n".join(self._files))
        for name, content in self._files.items():
            with replacing(self.folder / name) as partial:
                partial.write_bytes(content)

    def _add(self, title: str, suffix: str, content: bytes) -> None:
        """A name that is too long or taken is told apart by a checksum."""
        name = re.sub(r"[^\w.]+", "-", title).strip(".-")
        if len(name.encode()) > 200 or (name + suffix).lower() in map(str.lower, self._files):
            name = f"{name[:48]}-{zlib.crc32(title.encode()):08x}"
        self._files[name + suffix] = content
