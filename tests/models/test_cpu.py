import pytest
import torch
import torch.nn.functional as F

from pvlib_sam3.models.cpu import ChunkedAttention, CpuKernels


def outputs_and_gradients(function, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    output = function(*inputs)
    output.backward(torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output))
    return [output.detach(), *(each.grad for each in inputs)]


def assert_near(ours, theirs, tolerance):
    for mine, reference in zip(ours, theirs, strict=True):
        assert (mine.float() - reference).norm() / reference.norm() < tolerance


def rerouted(function):
    def call(*inputs):
        with CpuKernels():
            return function(*inputs)

    return call


def attention(*inputs):
    return F.scaled_dot_product_attention(*inputs, scale=0.2)


def test_chunked_attention_is_exact_in_fp32():
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 2, 700, 8) + 1
    ours = outputs_and_gradients(lambda *each: ChunkedAttention.apply(*each, 0.2), *inputs)
    assert_near(ours, outputs_and_gradients(attention, *inputs), 1e-5)


@pytest.mark.parametrize(("tokens", "kernel"), [(100, "UnsafeView"), (2100, "ChunkedAttention")])
def test_bf16_attention_is_rerouted_and_stays_near_fp32(tokens, kernel):
    torch.manual_seed(0)
    inputs = torch.randn(3, 1, 2, tokens, 32).bfloat16()
    assert rerouted(attention)(*inputs.clone().requires_grad_()).grad_fn.name().startswith(kernel)
    ours = outputs_and_gradients(rerouted(attention), *inputs)
    assert_near(ours, outputs_and_gradients(attention, *inputs.float()), 0.02)


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def test_a_linear_layer_goes_to_onednn_as_a_convolution(threads):
    torch.manual_seed(0)
    inputs = torch.randn(2, 300, 64), torch.randn(8, 64), torch.randn(8)
    with torch.profiler.profile() as profile:
        rerouted(F.linear)(*inputs)
    assert "aten::mkldnn_convolution" in {event.name for event in profile.events()}
    assert_near(
        outputs_and_gradients(rerouted(F.linear), *inputs), outputs_and_gradients(F.linear, *inputs), 1e-5
    )
