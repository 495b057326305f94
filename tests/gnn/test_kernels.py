"""Numba's and Triton's kernels against plain torch, in values and gradients."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from gnn import kernels
from gnn.hashing import draw, mix
from gnn.kernels import dense, reductions, sparse
from gnn.kernels.activation import activate
from gnn.kernels.edges import Edges
from tests.conftest import ROOT

COUNTS, SOURCES = [3, 0, 37, 1, 16], 11
WIDTHS = [1, 7, 16, 47, 100, 136]


@pytest.fixture(params=["numba", "triton"])
def device(request, monkeypatch):
    if request.param == "triton" and torch.cuda.is_available():
        return torch.device("cuda")
    monkeypatch.setattr(kernels, "on_host", lambda x: request.param == "numba")
    return torch.device("cpu")


@pytest.fixture
def edges(device):
    torch.manual_seed(0)
    indices = torch.randint(SOURCES, (sum(COUNTS),), dtype=torch.int32)
    return Edges(torch.tensor([0, *COUNTS]).cumsum(0).to(device), indices.to(device), SOURCES)


def random(device, *shape):
    return torch.randn(shape).to(device).requires_grad_()


def assert_same(actual, expected, inputs, tolerance=1e-4):
    given = torch.randn(expected.shape).to(expected.device)
    found, wanted = (
        (out.float(), *torch.autograd.grad(out, inputs, given.to(out.dtype))) for out in (actual, expected)
    )
    for one, other in zip(found, wanted, strict=True):
        torch.testing.assert_close(one, other, rtol=tolerance, atol=tolerance * other.abs().max().item())


def by_destination(edges, values):
    return values.new_zeros(edges.num_dst, *values.shape[1:]).index_add(0, edges.destinations, values)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("x_heads", "heads"), [(1, 1), (1, 3), (1, 4), (3, 3)])
def test_weighted_sum(edges, device, width, x_heads, heads):
    shapes = (SOURCES, x_heads, width), (len(edges), heads), (5, x_heads, width), (5, heads)
    inputs = x, weights, own, own_weights = [random(device, *shape) for shape in shapes]
    scale = torch.rand(5, 1).to(device)
    expected = (
        by_destination(edges, x[edges.indices] * weights[:, :, None]) * scale[:, :, None]
        + own * own_weights[:, :, None]
    )
    assert_same(reductions.weighted_sum(edges, x, weights, scale, own, own_weights), expected, inputs)


def test_a_large_sum_of_hidden_states():
    torch.manual_seed(0)
    edges = Edges(torch.arange(7001) * 10, torch.randint(900, (70_000,), dtype=torch.int32), 900)
    x, scale = random("cpu", 900, 1, 5), torch.rand(7000, 1)
    expected = by_destination(edges, x[edges.indices]) * scale[:, :, None]
    assert_same(reductions.weighted_sum(edges, x, None, scale), expected, [x])
    assert "dgl" in vars(edges)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_are_added_up_in_32(edges, device, dtype):
    x = torch.randn(SOURCES, 1, 47).to(device, dtype)
    expected = by_destination(edges, x.float()[edges.indices])
    torch.testing.assert_close(reductions.weighted_sum(edges, x), expected)
    torch.testing.assert_close(reductions.weighted_sum(edges, x, dtype=torch.bfloat16), expected.bfloat16())


@pytest.mark.parametrize("width", WIDTHS)
def test_scores_maximum_and_copies(edges, device, width):
    x, vectors, own = random(device, SOURCES, width), random(device, 3, width), random(device, 5, width)
    assert_same(reductions.source_scores(edges, x.detach(), vectors), x[edges.indices] @ vectors.T, [vectors])
    assert_same(reductions.of_sources(edges, x), x[edges.indices], [x])
    assert_same(reductions.of_destinations(edges, own), own[edges.destinations], [own])
    tops = [x[ids].amax(0) if len(ids) else x.new_zeros(width) for ids in edges.indices.split(COUNTS)]
    assert_same(reductions.maximum(edges, x), torch.stack(tops), [x])


@pytest.mark.parametrize("heads", [1, 3])
def test_softmax(edges, device, heads):
    inputs = scores, own = random(device, len(edges), heads), random(device, 5, heads)
    rows = [
        torch.cat([part, mine[None]]).softmax(0) for part, mine in zip(scores.split(COUNTS), own, strict=True)
    ]
    expected = torch.cat([row[:-1] for row in rows] + [row[-1:] for row in rows])
    assert_same(torch.cat(reductions.softmax(edges, scores + 200, own + 200)), expected, inputs)


@pytest.mark.parametrize("activation", ["relu", "elu"])
@pytest.mark.parametrize(("width", "rate"), [(2, 0.5), (37, 0.1), (300, 0.5), (37, 0)])
def test_bias_activation_and_dropout(device, activation, width, rate):
    x = random(device, 70, width)
    bias = random(device, width)
    streams = torch.from_numpy(mix(np.arange(70))).to(device)
    kept = (
        draw(streams[:, None], torch.arange(width).to(device)).view(torch.int16)[:, :width]
        >= round(rate * 65536) - 32768
    )
    assert kept.float().mean().item() == pytest.approx(1 - rate, abs=0.1)
    expected = getattr(torch.nn.functional, activation)(x + bias) * kept / (1 - rate)
    assert_same(activate(x.clone(), bias, activation, streams, rate), expected, [x, bias])


def test_a_nan_gets_through_relu(device):
    x, streams = torch.full((1, 20), torch.nan).to(device), torch.zeros(1, dtype=torch.int64).to(device)
    assert activate(x, torch.zeros(20).to(device), "relu", streams, 0.5).isnan().all()


@pytest.mark.parametrize(
    ("rows", "inner", "width"), [(1, 3, 1), (70, 64, 100), (4500, 131, 47), (33, 256, 256)]
)
def test_products_that_skip_zeros(rows, inner, width):
    torch.manual_seed(0)
    a = (torch.randn(rows, 2, inner) * (torch.rand(rows, 2, inner) < 0.3))[:, 1]
    b, c = torch.randn(inner, width), torch.randn(rows, 2, width)[:, 1]
    torch.testing.assert_close(sparse.product(a, b), a @ b, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(sparse.transposed_product(a, c), a.T @ c, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("processor", ["GenuineIntel avx512f", "AuthenticAMD", "AuthenticAMD avx512f"])
@pytest.mark.parametrize("density", [0.2, 1])
def test_every_processors_matrix_product(processor, density, monkeypatch):
    monkeypatch.setattr("gnn.processor.description", lambda: processor)
    monkeypatch.setattr(dense, "_LARGE", 0)
    torch.manual_seed(0)
    inputs = x, first, second, heads = [
        random("cpu", *shape) for shape in ((90, 20), (12, 20), (12, 20), (6, 2, 5))
    ]
    mask, last = (torch.rand(90, width) < density for width in (12, 10))
    hidden = (dense.linear(x, second, onto=dense.linear(x, first)) * mask).unflatten(1, (2, 6))
    expected = torch.einsum("rhw,who->rho", (x @ (first + second).T * mask).unflatten(1, (2, 6)), heads)
    assert_same(dense.linear_by_head(hidden, heads).flatten(1) * last, expected.flatten(1) * last, inputs)


def test_tritons_kernels_compile_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.gnn.compile_kernels"], cwd=ROOT, env=environment, text=True
    )
    names = "choose copy_rows dot gather maximum rectify rectify_backward scatter softmax softmax_backward"
    assert set(output.splitlines()) == {
        f"_{name} sm_{number}" for name in names.split() for number in (80, 90)
    }


@pytest.mark.parametrize("width", [128, 169])
def test_a_large_product_onto_a_view(width):
    from gnn.kernels.dense import linear

    torch.manual_seed(0)
    given = [
        torch.randn(shape, requires_grad=True) for shape in ((4000, width), (128, width), (4000, 1, 128))
    ]
    x, weight, base = given
    ours, plain = linear(x, weight, onto=(base * 2).squeeze(1)), x @ weight.T + 2 * base[:, 0]
    gradient = torch.randn_like(plain)
    found = [torch.autograd.grad(result, given, gradient) for result in (ours, plain)]
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)
