"""Sorts runs into methods, so that over a whole report one name stands for one set of settings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from configs.changes import Change, affects_results
from configs.errors import BadInput, suggest
from configs.load import show
from configs.study import folder_name
from tanken.reports.runs import Record, grouped
from tanken.reports.series import matches
from tanken.reports.tables import rounded
from tanken.reports.tasks import OF_THE_TASK

MOST_NAMED = 3  # settings in a method's name

Choice = Iterable[str] | Mapping[str, str]  # names, patterns and NAME=NEW, or new names by old ones


def sort_into_methods(records: list[Record]) -> list[Record]:
    """Runs are seeds of one method only if nothing else differs. Others get what differs added to their name."""
    for namesakes in grouped(records, "method").values():
        _unify_sources(namesakes)
        _tell_apart(namesakes)
    originals: dict[tuple[str, str], list[Record]] = defaultdict(list)
    seen: Counter[tuple] = Counter()
    for record in sorted(records, key=lambda record: -record.frames):
        relatives = originals[record.folder.identity, record.method]
        if not any(_is_copy(record, other) for other in relatives):
            relatives.append(record)
            seen[key := (record.task, record.method, record.seed)] += 1  # a seed that was run twice is still one seed
            record.method += f" (repeat {seen[key] - 1})" * (seen[key] > 1)
    return [record for relatives in originals.values() for record in relatives]


def choose(records: list[Record], choice: Choice | None) -> tuple[list[Record], list[str]]:
    """The runs of the chosen methods, renamed, and those methods in their order. Without a choice, all."""
    known = sorted(grouped(records, "method"), key=_by_numbers)
    if not choice:
        return records, known
    wishes = choice.items() if isinstance(choice, Mapping) else [_split(word, known) for word in choice]
    names: dict[str, str] = {}
    for pattern, new in wishes:
        if not (found := [pattern] if pattern in known else [name for name in known if matches(name, [pattern])]):
            mend = suggest(pattern, known, f"Choose from {'; '.join(known)}.")
            raise BadInput(f"There is no method '{pattern}' among these runs. {mend}")
        for name in found:
            names.setdefault(name, new or name)
    chosen = [record for record in records if record.method in names]
    owners: dict[tuple, str] = {}
    for record in chosen:
        if (other := owners.setdefault((record.task, names[record.method]), record.method)) != record.method:
            raise BadInput(f"'{other}' and '{record.method}' both play {record.task}, so they need different names.")
        record.method = names[record.method]
    return chosen, list(dict.fromkeys(names.values()))


def differing(records: list[Record]) -> list[str]:
    """The settings in which the runs differ. One that only some algorithms have is compared among those."""
    values, holders = defaultdict(set), Counter[tuple[str, str]]()
    for record in records:
        for name, value in record.values.items():
            values[name].add(str(value))
            holders[name, record.values["algorithm"]] += 1
    runs = Counter(record.values["algorithm"] for record in records)
    sometimes = {name for (name, algorithm), count in holders.items() if count < runs[algorithm]}  # a bonus's own
    return [name for name, seen in values.items() if len(seen) > 1 or name in sometimes]


def _unify_sources(namesakes: list[Record]) -> None:
    """Seeds that a script started from `free/0`, `free/1` and so on are as if they all had `free/{seed}`."""
    paths = {record: path for record in namesakes if (path := record.values.get("init_from"))}
    patterns = {record: _with_placeholders(path, record) for record, path in paths.items()}
    if len(set(patterns.values())) < len(set(paths.values())):
        for record, pattern in patterns.items():
            record.values["init_from"] = pattern


def _with_placeholders(path: str, record: Record) -> str:
    path = path.replace(folder_name(record.values["game"]), "{game}")
    return path if "{seed}" in path else re.sub(rf"(.*)(?<!\d){record.seed}(?!\d)", r"\1{seed}", path)


def _tell_apart(namesakes: list[Record]) -> None:
    names = [name for name in differing(namesakes) if affects_results(name) and name not in OF_THE_TASK]
    texts = [[f"{name}={show(record.values.get(name, 'default'))}" for name in names] for record in namesakes]
    variants = sorted(set(map(tuple, texts)))
    for record, text in zip(namesakes, texts, strict=True):
        parts = text if len(names) <= MOST_NAMED else [f"variant {variants.index(tuple(text)) + 1}"]
        parts += [_describe(change) for change in record.changes if _took_effect(change, record)]
        record.method += f" ({', '.join(parts)})" if parts else ""


def _took_effect(change: Change, record: Record) -> bool:
    return affects_results(change.setting) and (change.frames or 0) < record.frames


def _describe(change: Change) -> str:
    """Seeds that were changed at about the same frames get the same name."""
    when = f"from {rounded(change.frames)}" if change.frames else "since a resume"
    return f"{change.setting}={show(change.after)} {when}"


def _is_copy(record: Record, original: Record) -> bool:
    """Whether all its scores are the original's first ones."""
    scores = [(record.series[name], original.series.get(name)) for name in record.series if name.endswith(" score")]
    return all(other and np.array_equal(own.values, other.values[: len(own.values)]) for own, other in scores)


def _by_numbers(name: str) -> list[str | float]:
    """So that a sweep's 2 comes before its 10."""
    parts = re.split(r"(\d+\.?\d*(?:e[+-]\d+)?)", name)
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]


def _split(word: str, known: list[str]) -> tuple[str, str]:
    """NAME=NEW, of which either side may hold an equals sign itself."""
    ends = [len(word), *(end for end in reversed(range(len(word))) if word[end] == "=")]
    end = next((end for end in ends if any(matches(name, [word[:end]]) for name in known)), len(word))
    return word[:end], word[end + 1 :]
