"""Tables of plain text, and their LaTeX and Markdown."""

import re
from collections.abc import Iterable
from typing import NamedTuple

MINUS, NOTHING = "\N{MINUS SIGN}", "\N{EN DASH}"
LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be read as arguments of the line break
    "*": "{*}",
    "±": r"$\pm$",
    MINUS: "$-$",
    NOTHING: "--",
}


class Bold(str):
    """A cell that stands out."""


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[str]]

    def latex(self) -> str:
        """A tabular for the package booktabs, with the caption as a comment."""

        def line(cells: list[str]) -> str:
            return " & ".join(map(_latex, cells)) + r" \\"

        head = [f"% {_one_line(self.caption)}", rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\toprule"]
        body = [line(self.header), r"\midrule", *map(line, self.rows), r"\bottomrule", r"\end{tabular}"]
        return "\n".join([*head, *body, ""])

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            return f"| {' | '.join(map(_markdown, cells))} |"

        rule = "|:--|" + "--:|" * (len(self.header) - 1)
        return "\n".join([line(self.header), rule, *map(line, self.rows), "", _markdown(self.caption), ""])


def number(value: float | None, like: float | None = None) -> str:
    """With the decimals that suit its size, or that of `like` if that is larger."""
    if value is None:
        return NOTHING
    size = max(abs(value), abs(like or 0))
    style = ",.0f" if size >= 1000 else ".1f" if size >= 10 else ".2f" if size >= 0.1 or not size else ".2g"
    return re.sub("^-", MINUS, format(value, f"z{style}"))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def span(frames: Iterable[int | None]) -> str:
    """The most, or the least and the most if they are over 2% apart."""
    if not (known := [count for count in frames if count is not None]):
        return NOTHING
    return f"{min(known):,} to " * (min(known) < 0.98 * max(known)) + f"{max(known):,}"


def rounded(frames: int) -> str:
    """To two digits, as in 1.2M."""
    count = float(f"{frames:.2g}")
    return f"{count / 1e6:g}M" if count >= 1e6 else f"{count / 1e3:g}k" if count >= 1e3 else f"{count:g}"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _latex(cell: str) -> str:
    text = "".join(LATEX.get(letter, letter) for letter in _one_line(cell))
    return rf"\textbf{{{text}}}" if isinstance(cell, Bold) else text


def _markdown(cell: str) -> str:
    text = re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _one_line(cell))
    return f"**{text}**" if isinstance(cell, Bold) else text
