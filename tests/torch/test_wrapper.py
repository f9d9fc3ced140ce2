import copy
import re
from pathlib import Path

import pytest

from mpigc.compression import MaxPool, RandK, TopK
from mpigc.errors import InputError

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.optim import SGD  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from mpigc.torch import DistributedOptimizer  # noqa: E402

HERE = Path(__file__).parent


def train(model, optimizer, inputs, steps=3):
    for _ in range(steps):
        optimizer.zero_grad()
        for micro_batch in inputs.chunk(2):
            model(micro_batch).square().mean().backward()
        optimizer.step()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scheduler_first", [False, True])
def test_schedulers_hooks_groups_and_accumulation_work_on_the_sparse_path(scheduler_first):
    def run(model, wrap):
        groups = [{"params": [model.weight]}, {"params": [model.bias], "lr": 0.3}]
        inner, seen = SGD(groups, lr=0.1), []
        optimizer = wrap(inner, model)
        scheduler = torch.optim.lr_scheduler.StepLR(inner if scheduler_first else optimizer, 1, 0.5)
        optimizer.register_step_post_hook(lambda *_: seen.append(model.bias.tolist()))
        for _ in range(3):
            train(model, optimizer, inputs, steps=1)
            scheduler.step()
        return model.state_dict(), seen

    model, inputs = nn.Linear(4, 3), torch.randn(6, 4)
    expected = run(copy.deepcopy(model), lambda optimizer, model: optimizer)
    keep_all = run(model, lambda *pair: DistributedOptimizer(*pair, TopK(1.0, scope="model")))
    assert_close(keep_all, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_scheduler_alone_sees_sparse_steps():
    model = nn.Linear(4, 3)
    inner = SGD(model.parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(inner, 1, 0.5)
    train(model, DistributedOptimizer(inner, model, MaxPool(2)), torch.randn(6, 4))
    scheduler.step()  # it warns if it has seen no step
    assert scheduler.get_last_lr() == [0.05]


@pytest.mark.parametrize("compressor", [None, TopK(0.967)])  # its payload is as long as a dense one
def test_zeroing_gradients_in_place_changes_nothing(compressor):
    def run(model, set_to_none):
        inner = SGD(model.parameters(), 0.1)
        optimizer = DistributedOptimizer(inner, model, compressor, warmup_steps=2)
        for _ in range(6):
            optimizer.zero_grad(set_to_none)
            model(inputs).square().mean().backward()
            optimizer.step()
        return model.state_dict()

    model, inputs = nn.Sequential(nn.Linear(40, 10), nn.Linear(10, 3)), torch.randn(6, 40)
    assert_close(run(copy.deepcopy(model), False), run(model, True), rtol=0, atol=0)


def test_a_random_compressors_seed_decides_its_draws():
    def trained(seed):
        own = copy.deepcopy(model)
        train(
            own,
            DistributedOptimizer(SGD(own.parameters(), 0.1), own, RandK(0.1, seed=seed)),
            inputs,
        )
        return own.weight

    model, inputs = nn.Linear(20, 10), torch.randn(6, 20)
    assert trained(1).equal(trained(1))
    assert not trained(1).equal(trained(2))


@pytest.mark.parametrize("kind", ["channels-last", "bfloat16", "sparse"])
def test_unusual_parameters_step_as_without_the_wrapper(kind):
    make = SGD
    if kind == "channels-last":
        model, inputs = (
            nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last),
            torch.randn(2, 3, 4, 4),
        )
    elif kind == "bfloat16":
        model, inputs = nn.Linear(4, 3).bfloat16(), torch.randn(6, 4).bfloat16()
    else:
        model, inputs = nn.Embedding(9, 3, sparse=True), torch.tensor([1, 4, 4, 7])
        make = torch.optim.SparseAdam
    plain = copy.deepcopy(model)
    train(plain, make(plain.parameters(), lr=0.1), inputs)
    train(model, DistributedOptimizer(make(model.parameters(), lr=0.1), model, MaxPool(1)), inputs)
    assert_close(model.state_dict(), plain.state_dict())


def test_what_was_applied_plus_the_residual_is_the_sum_of_gradients_across_thawing():
    model = nn.ParameterList([torch.zeros(4, 4), torch.zeros(5), torch.zeros(())])
    model[1].requires_grad_(False)
    optimizer = DistributedOptimizer(SGD(list(model)[:2], 1.0), model, MaxPool(2), warmup_steps=1)
    slopes = [torch.randn_like(parameter) for parameter in model]
    for step in range(5):
        if step == 3:
            model[1].requires_grad_(True)
            optimizer.add_param_group({"params": [model[2]]})
        model.zero_grad()
        sum((p * slope).sum() for p, slope in zip(model, slopes, strict=True)).backward()
        optimizer.step()
        if step == 0:
            assert_close(model[0].detach(), -slopes[0])
    residuals = optimizer.state_dict()["mpigc"]["feedback"][0]["residual"]
    assert residuals[0].any()
    for number, steps in enumerate([5, 2, 2]):
        assert_close(residuals[number] - model[number].detach(), steps * slopes[number])


def test_momentum_before_compression_is_ordinary_momentum_when_nothing_is_dropped():
    model, inputs = nn.Linear(4, 3), torch.randn(6, 4)
    plain = copy.deepcopy(model)
    train(plain, SGD(plain.parameters(), 0.1, momentum=0.9), inputs)
    optimizer = DistributedOptimizer(SGD(model.parameters(), 0.1), model, MaxPool(1), momentum=0.9)
    train(model, optimizer, inputs)
    assert_close(model.state_dict(), plain.state_dict())


def test_states_of_other_rank_counts_plain_optimizers_and_other_models():
    model = nn.Linear(2, 1, bias=False)
    optimizer = DistributedOptimizer(SGD(model.parameters(), 0.1), model, MaxPool(2))
    state = optimizer.state_dict()
    state["mpigc"]["ranks"] = 2
    state["mpigc"]["feedback"] = {r: {"residual": {0: torch.full((1, 2), r + 1.0)}} for r in (0, 1)}
    optimizer.load_state_dict(state)
    assert optimizer.state_dict()["mpigc"]["feedback"][0]["residual"][0].tolist() == [[1.5, 1.5]]
    optimizer.load_state_dict(SGD(model.parameters(), 0.7).state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.7
    wider = nn.Linear(3, 1, bias=False)
    with pytest.raises(InputError, match="shape"):
        DistributedOptimizer(SGD(wider.parameters(), 0.1), wider, MaxPool(2)).load_state_dict(state)


def test_bad_arguments_are_refused():
    model = nn.Linear(2, 1)
    optimizer = SGD(model.parameters(), 0.1)
    with pytest.raises(InputError, match="optimizer, then"):
        DistributedOptimizer(model, optimizer)
    with pytest.raises(InputError, match=r"such as MaxPool\(10\)"):
        DistributedOptimizer(optimizer, model, "maxpool")
    with pytest.raises(InputError, match="require a gradient"):
        DistributedOptimizer(optimizer, model.requires_grad_(False))


@pytest.mark.mpi
def test_on_two_ranks(mpiexec):
    script = HERE / "two_ranks.py"
    assert mpiexec(2, script).stdout.count("passed") == script.read_text().count("@check")


@pytest.mark.mpi
@pytest.mark.parametrize(
    "fault, message",
    [
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit()", "1 is taking an optimizer step and 1 is exiting"),
        ("model.bias.data += 1", "weights on rank 1"),
    ],
)
def test_a_rank_that_fails_or_strays_ends_the_job(mpiexec, fault, message):
    script = f"""
import sys, torch, mpigc
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters())
optimizer = mpigc.torch.DistributedOptimizer(optimizer, model, mpigc.compression.MaxPool(2))
if mpigc.torch.rank() == 1:
    {fault}
model(torch.ones(4)).sum().backward()
optimizer.step()
"""
    done = mpiexec(2, "-c", script, status=None)
    assert done.returncode != 0 and message in done.stderr


@pytest.mark.mpi
def test_the_example_trains_one_model(mpiexec):
    done = mpiexec(2, HERE.parents[1] / "examples/own_loop.py")
    first, second = re.findall(r"test accuracy (\d\.\d+)", done.stdout)
    assert first == second and float(first) > 0.9
