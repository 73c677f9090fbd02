"""GRPO for a small language model, in three processes. Run it with `shm-replay run configs/grpo.yaml`.

The generator completes a prompt several times over, and stores that group as an episode. The scorer gives each
completion a score. The trainer moves the model towards those that beat their group, and publishes its weights.
Scorer and trainer are consumers, so each gets every group once, and gets it again if it dies before it is done.

The task is to finish a sentence with a number in digits, and a full stop. For a task of your own, change `score`.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

import shm_replay as sr
from shm_replay.integrations.torch import TensorBatch, to_tensors
from shm_replay.launch import Context

ROLLOUTS = "rollouts"
THINGS = ("people", "books", "trees", "cars", "rooms", "birds", "shops", "children")
PLACES = ("town", "school", "park", "village", "museum", "harbour")
TRAINED_BLOCKS = 2  # the model's last; only they are published
CLIP = 0.2


def load(model: str) -> tuple[Any, dict[str, Tensor]]:
    """The network, and those of its parameters that are trained. `model` is a name on the Hub, or a folder."""
    transformers.logging.disable_progress_bar()
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).eval().requires_grad_(False)
    blocks = next(part for part in network.modules() if isinstance(part, torch.nn.ModuleList))
    return network, dict(blocks[-TRAINED_BLOCKS:].requires_grad_(True).named_parameters())


def put(snapshot: sr.Snapshot, trained: dict[str, Tensor]) -> int:
    for name, tensor in to_tensors(snapshot).items():
        trained[name].data.copy_(tensor)
    return snapshot.version


def generate(context: Context, model: str, group: int = 8, most_tokens: int = 12) -> None:
    """A sampler. Back-pressure holds it whenever it is a few groups ahead of the slower consumer."""
    rng = np.random.default_rng(context.seed)
    torch.manual_seed(context.seed)
    (network, trained), tokenizer = load(model), transformers.AutoTokenizer.from_pretrained(model)
    ends = [*(tokenizer.encode(end, add_special_tokens=False)[-1] for end in ".\n"), tokenizer.eos_token_id]
    sampling = {"do_sample": True, "top_k": 0, "top_p": 1.0, "temperature": 1.0, "max_new_tokens": most_tokens}
    sampling |= {"eos_token_id": ends, "pad_token_id": ends[-1], "output_scores": True, "return_dict_in_generate": True}
    writer, weights = context.buffers[ROLLOUTS].writer(), context.weights[ROLLOUTS]
    version = put(weights.wait(), trained)
    while not context.stopping:
        if newer := weights.latest(newer_than=version):
            version = put(newer, trained)
        prompt = f"The number of {rng.choice(THINGS)} in the {rng.choice(PLACES)} is"
        inputs = tokenizer([prompt] * group, return_tensors="pt", return_token_type_ids=False)
        made, start = network.generate(**inputs, **sampling), inputs["input_ids"].shape[1]
        logprobs = network.compute_transition_scores(made.sequences, made.scores, normalize_logits=True)
        is_end = torch.isin(made.sequences[:, start:], torch.tensor(ends))
        lengths = (is_end.cumsum(1) - is_end.int() == 0).sum(1).tolist()
        tokens = [row[: start + length] for row, length in zip(made.sequences, lengths, strict=True)]
        writer.extend(
            tokens=tokens,
            logprobs=[row[:length] for row, length in zip(logprobs, lengths, strict=True)],
            completion=[tokenizer.decode(row[start:]) for row in tokens],
            version=[version] * group,
            terminated=np.arange(group) == group - 1,
            truncated=[False] * group,
        )


def score(completion: str) -> float:
    return (bool(re.search(r"\d", completion)) + completion.endswith(".")) / 2


def judge(context: Context) -> None:
    """The scorer, which reads only the text."""
    groups = sr.Episodes(concatenate=True, step_ids=True)
    reader = context.buffers[ROLLOUTS].reader(groups, fields="completion", consumer="score", acknowledge=True)
    while not context.stopping:
        batch = reader.take(8, at_least=1)
        reader.annotate(batch["step_ids"], score=[score(text) for text in batch["completion"]])
        reader.acknowledge(batch)


def grpo_loss(network: Any, batch: TensorBatch) -> Tensor:
    scores = batch["score"].reshape(batch.size, -1)
    advantages = ((scores - scores.mean(1, keepdim=True)) / (scores.std(1, keepdim=True) + 1e-4)).reshape(-1, 1)
    # Padded on the left, all completions end in the last column.
    tokens, is_token = batch["tokens"].padded(side="left").long(), batch["tokens"].mask(side="left")
    before, is_completion = batch["logprobs"].padded(side="left"), batch["logprobs"].mask(side="left")
    width, positions = before.shape[1], (is_token.cumsum(1) - 1).clamp(min=0)
    logits = network(tokens, attention_mask=is_token.long(), position_ids=positions, logits_to_keep=width + 1).logits
    now = logits[:, :-1].log_softmax(2).gather(2, tokens[:, -width:, None]).squeeze(2)
    ratios = ((now - before) * is_completion).exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return -((gains * is_completion).sum(1) / is_completion.sum(1)).mean()


def train(context: Context, model: str, updates: int = 100, groups: int = 2, most_lag: int = 3) -> None:
    """The trainer. It learns only from groups that are at most `most_lag` versions old."""
    (network, trained), buffer, weights = load(model), context.buffers[ROLLOUTS], context.weights[ROLLOUTS]
    optimizer = torch.optim.Adam(trained.values(), 1e-4)
    # With the annotation as its reward, a group is complete once all of its scores are there.
    scored = sr.Episodes(concatenate=True, reward="score")
    reader = buffer.reader(scored, consumer="train", acknowledge=True)
    version = put(earlier, trained) if (earlier := weights.latest()) else weights.publish(trained)
    means: list[float] = []
    with suppress(sr.Closed):  # raised if the run stops while take() is waiting
        while len(means) < updates and not context.stopping:
            stale = buffer.remove(where={"version": (None, version - most_lag - 1)})
            try:
                batch = reader.take(groups, where={"version": (version - most_lag, None)}, timeout=5)
            except sr.Timeout:
                continue  # stale groups that came meanwhile may be holding the generator back
            optimizer.zero_grad()
            torch.autograd.backward(grpo_loss(network, to_tensors(batch)))
            torch.nn.utils.clip_grad_norm_(trained.values(), 1)
            optimizer.step()
            context.report(score=batch["score"].mean(), lag=version - batch["version"].min(), stale=stale)
            version = weights.publish(trained)
            reader.acknowledge(batch)
            means.append(float(batch["score"].mean()))
            example = batch["completion"][0]
        context.stop("all updates are done")
    if means:
        print(f"score: {np.mean(means[:5]):.2f} at first, {np.mean(means[-5:]):.2f} at last, as in {example!r}")
