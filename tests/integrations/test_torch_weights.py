"""ModuleWeights."""

import pickle

import pytest
import torch
from torch import nn

import shm_replay as sr
from shm_replay.integrations.torch import ModuleWeights, to_tensors
from tests.integrations.torch_rows import DEVICES
from tests.processes import PATIENCE


def network(width=4):
    module = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, 2))
    module.marker = nn.Parameter(torch.empty(0))
    return module


def assert_same_state(one, other):
    assert one.state_dict().keys() == other.state_dict().keys()
    for ours, theirs in zip(one.state_dict().values(), other.state_dict().values(), strict=True):
        assert torch.equal(ours.cpu(), theirs.cpu())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_state_dict_is_published_and_pulled_exactly(manager, device, dtype):
    weights = manager.create_weights("w")
    trained, acting = network().to(device, dtype), network().to(dtype)
    learner, sampler = ModuleWeights(weights, trained), ModuleWeights(sr.attach_weights(weights.address), acting)
    assert not sampler.pull()
    with pytest.raises(sr.Timeout):
        sampler.wait(timeout=0)
    for fetch in (sampler.pull, lambda: sampler.wait(timeout=PATIENCE)):
        trained(torch.randn(5, 3).to(device, dtype))  # moves the running statistics
        version = learner.publish()
        fetch()
        assert sampler.version == version
        assert_same_state(trained, acting)
        assert not sampler.pull()


def test_a_plain_state_dict_works_too(manager):
    weights, trained, acting = manager.create_weights("w"), nn.Linear(2, 2), nn.Linear(2, 2)
    weights.publish(trained.state_dict())
    acting.load_state_dict(to_tensors(weights.latest()))
    assert_same_state(trained, acting)


def test_a_compiled_module_serves_a_plain_or_lazy_one(manager):
    weights, trained = manager.create_weights("w"), nn.Linear(3, 2)
    ModuleWeights(weights, torch.compile(trained, backend="eager")).publish()
    for acting in (nn.Linear(3, 2), nn.LazyLinear(2)):
        assert ModuleWeights(weights, acting).pull()
        assert_same_state(trained, acting)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: network(5), r'"0.weight" they have shape \(4, 3\) and it has shape \(5, 3\)'),
        (lambda: network()[:2], r'"2.bias" they have shape \(2,\) and it has nothing'),
    ],
)
def test_weights_that_do_not_fit_change_nothing(manager, other, message):
    weights, acting = manager.create_weights("w"), other()
    ModuleWeights(weights, network()).publish()
    before = pickle.loads(pickle.dumps(acting))
    sampler = ModuleWeights(weights, acting)
    with pytest.raises(sr.InvalidInput, match=message):
        sampler.pull()
    assert_same_state(before, acting)
    assert sampler.version == 0


def agent(wrap=lambda part: part, inner=lambda part: part):
    """It has a part of its own called "module", as a data-parallel wrapper has."""
    critic = nn.ModuleDict({"module": inner(nn.Linear(2, 2)), "head": nn.Linear(2, 1)})
    return nn.ModuleDict({"actor": wrap(nn.Linear(3, 2)), "critic": wrap(critic)})


def compiled(part):
    return torch.compile(part, backend="eager")


WRAPPERS = [nn.DataParallel, compiled, lambda part: compiled(nn.DataParallel(part))]


@pytest.mark.parametrize("inner", WRAPPERS)
@pytest.mark.parametrize("wrap", [*WRAPPERS, lambda part: nn.DataParallel(compiled(part))])
def test_wrapped_parts_publish_and_pull_as_plain_ones(manager, wrap, inner):
    weights, trained, plain, other = manager.create_weights("w"), agent(wrap, inner), agent(), agent(inner, wrap)
    ModuleWeights(weights, trained).publish()
    assert list(weights.latest()) == list(plain.state_dict())
    for acting in (plain, other):
        assert ModuleWeights(weights, acting).pull()
        assert all(
            map(torch.equal, map(torch.Tensor.cpu, trained.parameters()), map(torch.Tensor.cpu, acting.parameters()))
        )


def test_weights_that_have_a_wrappers_names_still_serve_that_module(manager):
    weights, trained, resumed = manager.create_weights("w"), agent(nn.DataParallel), agent(nn.DataParallel)
    weights.publish(trained.state_dict())
    tied = ModuleWeights(weights, resumed)
    assert tied.pull()
    assert_same_state(trained, resumed)
    assert tied.publish() == 2
