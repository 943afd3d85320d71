"""Trains, steps the policy by hand and reads the results. From this folder: python from_python.py [FRAMES]"""

import sys

from my_bonus import Surprise

import tanken

frames = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
tanken.train("explore-small", "runs/python", game="my_env:Catch-v0", frames=frames, bonus={"kind": Surprise})

agent = tanken.load("runs/python")
env = agent.environment()
image, _ = env.reset(seed=0)
score, over = 0.0, False
while not over:
    image, reward, terminated, truncated, _ = env.step(agent.act(image))
    score, over = score + reward, terminated or truncated
print("By hand:", score)
print("Results:", tanken.results("runs/python"))
