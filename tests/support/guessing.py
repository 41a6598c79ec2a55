"""A stand-in for vLLM that plays the game of the guide to reinforcement learning."""

import itertools
import re

from tests.support.policies import hermes_call


class Guesser:
    """Counts upwards from 1, 2 or 3, so that a group's rewards differ."""

    def __init__(self, vocabulary):
        self._vocabulary = vocabulary
        self._starts = itertools.cycle([1, 2, 3])

    def __call__(self, body):
        prompt = self._vocabulary.decode(body["prompt"])
        guesses = re.findall(r'"number": (\d+)', prompt)
        if "Correct." in prompt:
            reply = f"It is {guesses[-1]}.<|im_end|>"
        else:
            number = int(guesses[-1]) + 1 if guesses else next(self._starts)
            reply = hermes_call("guess", number=number)
        ids = self._vocabulary.encode(reply)
        logprobs = {"token_logprobs": [-0.5] * len(ids)}
        choice = {"text": "", "token_ids": ids, "logprobs": logprobs, "finish_reason": "stop"}
        return {"choices": [choice]}
