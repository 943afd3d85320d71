"""Published scores, by game. A task under another protocol has a longer name, and so finds none here."""

from pathlib import Path

from configs.load import read_toml

SOURCES = (
    "scores/ in danijar/dreamerv2 and danijar/dreamerv3, the DreamerV2 paper's table, and baselines/ in google/dopamine"
)
ATARI_57: dict[str, dict[str, float]] = read_toml(Path(__file__).with_name("atari57.toml"))  # random and human
MARKERS = {"DreamerV2": "^", "DreamerV2, gamma 0.99": "v", "DreamerV3": "s", "Rainbow": "D"}
M = 1_000_000

# The means of the authors' own runs, by agent and frames.
SCORES: dict[str, dict[str, dict[int, float]]] = {
    "MontezumaRevenge": {
        "DreamerV2": {4 * M: 27, 10 * M: 88, 200 * M: 81},
        "DreamerV2, gamma 0.99": {4 * M: 92, 10 * M: 285, 200 * M: 2494},
        "DreamerV3": {4 * M: 233, 10 * M: 1311, 200 * M: 1853},
        "Rainbow": {4 * M: 0, 10 * M: 0, 200 * M: 500},
    },
    "Gravitar": {
        "DreamerV2": {10 * M: 472, 200 * M: 3789},
        "DreamerV3": {10 * M: 831, 200 * M: 12547},
        "Rainbow": {10 * M: 202, 200 * M: 1272},
    },
    "Boxing": {"DreamerV2": {M: 37, 2 * M: 84}, "DreamerV3": {800_000: 64, 2 * M: 90}, "Rainbow": {M: -6, 2 * M: -31}},
    "Pong": {"DreamerV2": {4 * M: 7}, "DreamerV3": {4 * M: 9}, "Rainbow": {4 * M: -17, 8 * M: 11}},
    "Atlantis": {"DreamerV2": {2 * M: 27214}, "DreamerV3": {2 * M: 24216}, "Rainbow": {2 * M: 4541}},
}


def published_at(task: str, frames: int) -> dict[str, float]:
    """Those within 2% of this many frames, then random play and the human's."""
    scores = {
        agent: score
        for agent, points in SCORES.get(task, {}).items()
        for count, score in points.items()
        if abs(count - frames) <= 0.02 * count
    }
    ends = ATARI_57.get(task)
    return scores | ({"Random play": ends["random"], "Human": ends["human"]} if ends else {})


def human_normalised(game: str, score: float) -> float:
    """0 is random play, and 1 the human."""
    ends = ATARI_57[game]
    return (score - ends["random"]) / (ends["human"] - ends["random"])
