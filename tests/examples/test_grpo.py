import re

import tokenizers
import torch
import transformers

import shm_replay as sr
from examples import grpo

from ..cli.project import PATIENCE, ROOT


def save_a_tiny_model(folder):
    words = ["<end>", ".", "\n", "7", "many", "is"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "is"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "removed")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"n_positions": 32, "n_embd": 8, "n_layer": 2, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=len(words), **sizes)).save_pretrained(folder)


def test_a_few_updates_of_a_tiny_model(project, manager):
    save_a_tiny_model(model := project.folder / "model")
    overrides = [f"name={project.name}", f"stop.grace={PATIENCE}", f"args.model={model}", "checkpoint={}"]
    overrides.append("learners.1.args.updates=6")
    result = project.call("run", ROOT / "configs/grpo.yaml", *(f"--set={each}" for each in overrides))
    assert result.returncode == 0, result.stderr
    assert re.match(r"score: \d\.\d\d at first, \d\.\d\d at last", result.stdout)

    buffers, weights = manager.load_run(project.folder / "runs" / project.name / "checkpoint.npz")
    view, last = sr.Inspector(buffers["rollouts"]), weights["rollouts"].latest()
    rows, (_, first) = view.rows(), grpo.load(str(model))
    scored = rows["has_score"]
    assert rows["score"][scored].tolist() == [grpo.score(text) for text in rows["completion"][scored]]
    assert set(rows["tokens"].lengths - rows["logprobs"].lengths) == {8}  # the prompt's words
    assert (last.version, rows["version"].max() > 1) == (7, True)
    assert any((first[name].detach().numpy() != array).any() for name, array in last.items())
