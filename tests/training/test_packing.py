import torch

from hdsr_core import LANES, Batch
from hdsr_core.training.minibatches import Minibatch
from hdsr_core.training.packing import pack_minibatches, unpack_minibatch


def test_packing_round_trips_whichever_minibatch_has_a_prior():
    rng = torch.Generator().manual_seed(0)

    def draw_rows(*shape):
        return torch.randn(4, *shape, generator=rng)

    with_prior = Minibatch(
        batch=Batch(
            samples=draw_rows(3, 2, LANES),
            truth=draw_rows(3, 2, LANES),
            inputs=draw_rows(3, 0, LANES),
            restart=draw_rows(3, LANES),
            start=draw_rows(2, LANES),
            gain=draw_rows(LANES),
            precision=draw_rows(2),
            state_bound=draw_rows(),
            prior=draw_rows(3, 2, LANES),
        ),
        subject_indices=torch.arange(4, dtype=torch.int32),
        times=draw_rows(),
        loss_weights=draw_rows(),
        code_l2_coefficients=draw_rows(),
        noise_targets=draw_rows(2),
    ).tensors
    without_prior = {name: tensor for name, tensor in with_prior.items() if name != "prior"}
    buffer_layouts = []
    for order in ([with_prior, without_prior], [without_prior, with_prior]):
        buffer_layout, buffers = pack_minibatches([Minibatch.from_tensors(tensors) for tensors in order], 2)
        buffer_layouts.append(list(buffer_layout.items()))
        assert len(buffers) == 4
        for index, buffer in enumerate(buffers):
            source = {"prior": torch.zeros_like(with_prior["prior"])} | order[index // 2]
            expected = {name: tensor.split(2)[index % 2] for name, tensor in source.items()}
            torch.testing.assert_close(unpack_minibatch(buffer_layout, buffer).tensors, expected, rtol=0, atol=0)
    assert buffer_layouts[0] == buffer_layouts[1]
