"""Run folders that are written by hand, and ways to read a report."""

import csv
import json
from html.parser import HTMLParser

from configs.load import dump, flatten, load
from tanken.folder import RunFolder


def append(path, rows):
    with path.open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def fake_run(path, evaluations, state="finished", frames=None, explored=(), **changes):
    """A run folder with these task scores by frames, and with collected episodes as pairs of frames and a score."""
    folder, settings = RunFolder(path), load("explore", {"game": "Boxing"} | changes)
    with folder.locked():
        folder.create(dump(settings), flatten(settings.model_dump()))
    tasks = [(count, score) for count, scores in evaluations.items() for score in scores]
    for policy, episodes in {"task": tasks, "explore": explored}.items():
        append(folder.episodes, [{"frames": count, "policy": policy, "score": score} for count, score in episodes])
    folder.write_status({"state": state, "frames": frames or max(evaluations, default=0)})
    return folder


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src")) and value[0] != "#"]

    def handle_data(self, data):
        self.text.append(data.strip())
