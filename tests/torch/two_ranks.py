"""Checks of the wrapper that need two real ranks. Each prints its name once it has passed."""

import copy
import io
import os
import warnings
from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch.optim import LBFGS, SGD, AdamW
from torch.testing import assert_close

import mpigc.torch
from mpigc.compression import ErrorFeedback, MaxPool, RandPool, TopK
from mpigc.torch import DistributedOptimizer, ranks

RANK = mpigc.torch.rank()
CHECKS = []


def check(function):
    CHECKS.append(function)


def network(*middle):
    return nn.Sequential(nn.Linear(6, 9), *middle, nn.Tanh(), nn.Linear(9, 2))


def loss_of(model, step, rank=RANK):
    features = torch.randn(8, 6, generator=torch.Generator().manual_seed(2 * step + rank))
    return (model(features) - features[:, :2]).square().mean()


def train(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad(set_to_none=step % 3 == 0)
        loss_of(model, step).backward()
        optimizer.step()


def assert_ranks_agree(model):
    assert_close(*ranks.world().share(model.state_dict()), rtol=0, atol=0)


def residuals(optimizer):
    return optimizer.state_dict()["mpigc"]["feedback"][RANK]["residual"]


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(ranks.world().share(file.getvalue())[0]))


@check
def follows_ddp():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = Path("store").absolute().as_uri()
    torch.distributed.init_process_group("gloo", store, rank=RANK, world_size=2)
    for make in (lambda p: SGD(p, 0.1, momentum=0.9), lambda p: AdamW(p, 0.01)):
        ours = network()
        ours.unused = nn.Identity()
        ours.unused.weight = nn.Parameter(torch.randn(3))
        ours[0].bias.requires_grad_(False)
        theirs = copy.deepcopy(ours)
        train(ours, DistributedOptimizer(make(ours.parameters()), ours), range(30))
        ddp = nn.parallel.DistributedDataParallel(theirs, find_unused_parameters=True)
        train(ddp, make(ddp.parameters()), range(30))
        assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-6, atol=1e-7)
    torch.distributed.destroy_process_group()


def follow_a_plain_loop(compressor, **options):
    ours = network()
    optimizer = DistributedOptimizer(SGD(ours.parameters(), 0.1, **options), ours, compressor)
    plain = copy.deepcopy(ours)
    plain_optimizer = SGD(plain.parameters(), 0.1, **options)
    senders = [[ErrorFeedback(compressor) for _ in plain.parameters()] for _ in range(2)]
    for step in range(6):
        plain_optimizer.zero_grad()
        for rank, feedbacks in enumerate(senders):
            gradients = torch.autograd.grad(loss_of(plain, step, rank), plain.parameters())
            for p, gradient, feedback in zip(plain.parameters(), gradients, feedbacks, strict=True):
                sent = torch.tensor(feedback.compress(gradient.numpy()).to_dense())
                p.grad = sent / 2 + (0 if p.grad is None else p.grad)
        plain_optimizer.step()
    train(ours, optimizer, range(6))
    assert_close(ours.state_dict(), plain.state_dict())
    assert_ranks_agree(ours)


@check
def compressed_steps_follow_a_plain_loop():
    follow_a_plain_loop(MaxPool(2), weight_decay=0.1)
    follow_a_plain_loop(MaxPool(2), maximize=True)
    follow_a_plain_loop(TopK(0.2), momentum=0.5)


@check
def the_device_path_follows_it_too():
    with mock.patch("mpigc.torch.exchange.is_host", return_value=False):
        follow_a_plain_loop(MaxPool(2))


@check
def buffers_are_averaged():
    model = network(nn.BatchNorm1d(9))
    model.register_buffer("mask", torch.tensor([-torch.inf, RANK]))
    optimizer = DistributedOptimizer(SGD(model.parameters(), 0.1), model, MaxPool(2))
    loss_of(model, 0).backward()
    first, second = ranks.world().share(model[1].running_var)
    optimizer.step()
    assert_close(model[1].running_var, (first + second) / 2)
    assert model.mask.tolist() == [-torch.inf, 0]
    assert_ranks_agree(model)


@check
def a_parameter_that_one_rank_uses_is_updated_on_both():
    model = nn.ParameterList([torch.ones(3), torch.ones(3)])
    optimizer = DistributedOptimizer(SGD(model.parameters(), 1.0), model)
    (model[RANK].sum() * (RANK + 1)).backward()
    optimizer.step()
    assert [p.tolist() for p in model] == [[0.5] * 3, [0.0] * 3]


@check
def one_ranks_overflow_skips_the_step_and_loses_nothing():
    for compressor in (None, MaxPool(2)):
        model = network(nn.BatchNorm1d(9))
        optimizer = DistributedOptimizer(AdamW(model.parameters()), model, compressor)
        before = copy.deepcopy(model.state_dict()) | {"1.num_batches_tracked": torch.tensor(1)}
        model(torch.randn(4, 6) / RANK).square().sum().backward()
        gradient = model[0].weight.grad.clone()
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            optimizer.step()
        assert "not finite" in str(warned[-1].message) and optimizer.skipped_steps == 1
        assert_close(model.state_dict(), before, rtol=0, atol=0)
        if compressor:
            assert_close(residuals(optimizer)[0], gradient if RANK else torch.zeros(9, 6))


@check
def ranks_may_have_different_loss_scales():
    scaled = network()
    optimizer = DistributedOptimizer(SGD(scaled.parameters(), 0.1), scaled, MaxPool(2))
    plain = copy.deepcopy(scaled)
    train(plain, DistributedOptimizer(SGD(plain.parameters(), 0.1), plain, MaxPool(2)), range(4))
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0 ** (RANK + 1))
    for step in range(4):
        optimizer.zero_grad()
        scaler.scale(loss_of(scaled, step)).backward()
        if step % 2:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert_close(scaled.state_dict(), plain.state_dict())


@check
def clipping_after_synchronize_sees_the_mean():
    model = nn.ParameterList([torch.zeros(2)])
    optimizer = DistributedOptimizer(SGD(model.parameters(), 1.0), model)
    for abandoned in (True, False):
        model.zero_grad()
        (model[0][RANK] * (6, 8)[RANK]).backward()
        optimizer.synchronize()
        assert nn.utils.clip_grad_norm_(model.parameters(), 1.0) == 5
        if not abandoned:
            optimizer.step()
    assert_close(model[0].detach(), torch.tensor([-0.6, -0.8]))
    assert optimizer.steps == 2


@check
def a_line_search_minimises_the_mean_loss():
    model = nn.ParameterList([torch.zeros(1, dtype=torch.float64)])
    optimizer = DistributedOptimizer(
        LBFGS(model.parameters(), line_search_fn="strong_wolfe"), model
    )

    def closure():
        optimizer.zero_grad()
        loss = (model[0] - (2, 6)[RANK]).square().sum()
        loss.backward()
        return loss

    assert optimizer.step(closure) == (4 + 36) / 2
    assert_close(model[0].item(), 4.0)


@check
def a_gathered_state_resumes_exactly():
    def start():
        model = network()
        return model, DistributedOptimizer(AdamW(model.parameters()), model, RandPool(2))

    model, optimizer = start()
    train(model, optimizer, range(3))
    weights, whole, rank_zeros = map(
        through_a_file,
        (model.state_dict(), optimizer.gathered_state_dict(), optimizer.state_dict()),
    )
    own = residuals(optimizer)[0]
    train(model, optimizer, range(3, 6))

    resumed, optimizer = start()
    optimizer.load_state_dict(rank_zeros)
    assert own.any() and residuals(optimizer)[0].equal(own * (RANK == 0))
    resumed.load_state_dict(weights)
    optimizer.load_state_dict(whole)
    train(resumed, optimizer, range(3, 6))
    assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)


@check
def shards_are_equal_and_threads_are_shared():
    assert list(mpigc.torch.shard(range(5))) == [[0, 2, 4], [1, 3, 0]][RANK]
    assert mpigc.torch.mean(RANK) == 0.5
    assert torch.get_num_threads() <= max(1, os.cpu_count() // 2)


if __name__ == "__main__":
    torch.manual_seed(RANK)  # the ranks start from different weights
    for function in CHECKS:
        function()
        if RANK == 0:
            print("passed", function.__name__, flush=True)
