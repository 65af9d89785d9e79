"""The prompt is a word, and the model is rewarded for repeating it."""

import random
import statistics

from .config import Config

WORDS = ("a", "b", "c", "d", "e", "f")
VOCABULARY = {token: number for number, token in enumerate(("<pad>", "<eos>", *WORDS))}
PROMPTS = WORDS[:4]
LENGTH = 6


def reward(prompt: str, completion: list[int]) -> float:
    """Returns the share of the allowed length that repeats the prompt."""
    return completion.count(VOCABULARY[prompt]) / LENGTH


def random_score(config: Config) -> float:
    rng, end = random.Random(0), VOCABULARY["<eos>"]
    drawn = ([*rng.choices(range(len(VOCABULARY)), k=LENGTH), end] for _ in range(4000))
    return statistics.fmean(reward(rng.choice(PROMPTS), tokens[: tokens.index(end)]) for tokens in drawn)
