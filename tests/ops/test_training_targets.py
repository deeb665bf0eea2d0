"""The random sampler of the targets op: how many rows it draws, and how evenly."""

import pytest
import torch

from mmrot_ops import ops
from mmrot_ops.ops.training_targets import IoURule, Sampling
from tests.ops.table import DEVICES, EMULATED

pytestmark = pytest.mark.parametrize("device", DEVICES)

BOX = [0.0, 0, 10, 10]
PRIORS = {"+": BOX, "-": [50.0, 0, 60, 10], "?": [0.0, 0, 10, 4]}


def draw(kinds, sampling, device, images=1, **options):
    """`kinds` spells out which priors are positive, negative and neither."""
    priors = torch.tensor([PRIORS[kind] for kind in kinds], device=device)
    boxes, labels = priors.new_tensor([BOX] * images), torch.zeros(images, dtype=torch.int64, device=device)
    rule = IoURule(0.7, 0.3, match_low_quality=False)
    return ops.training_targets(priors, boxes, labels, [1] * images, 1, rule, sampling=sampling, **options)


@pytest.mark.parametrize(
    "positives, negatives, sampling, expected",
    [
        (50, 500, Sampling(32, 8), (8, 24)),
        (3, 500, Sampling(32, 8), (3, 29)),
        (50, 5, Sampling(32, 8), (8, 5)),
        (3, 500, Sampling(32, 8, neg_pos_ub=2.5), (3, 7)),
        (0, 500, Sampling(32, 8, neg_pos_ub=3), (0, 3)),
        (50, 500, Sampling(32, 8, neg_pos_ub=0), (8, 0)),
        (50, 500, Sampling(10**6, 10**6), (50, 500)),
    ],
)
def test_counts(device, positives, negatives, sampling, expected):
    kinds = list("+" * positives + "-" * negatives + "?" * 40)
    kinds = [kinds[i] for i in torch.randperm(len(kinds))]
    found = draw(kinds, sampling, device)
    drawn, indices = sum(expected), found.indices[0].tolist()
    assert tuple(found.counts[0].tolist()) == expected
    assert "".join(kinds[i] for i in indices[:drawn]) == "+" * expected[0] + "-" * expected[1]
    assert len(set(indices[:drawn])) == drawn and set(indices[drawn:]) <= {-1}
    assert found.weights[0].tolist() == [1] * drawn + [0] * (len(indices) - drawn)


def assert_even(tally):
    """Pearson's statistic lies within four standard deviations of its mean."""
    freedom, mean = tally.numel() - 1, tally.double().mean()
    assert ((tally - mean).square() / mean).sum() < freedom + 4 * (2 * freedom) ** 0.5


@pytest.mark.skipif(EMULATED, reason="thousands of blocks; the table holds the kernel to the same draws")
class TestUniformity:
    def test_every_prior_is_as_likely(self, device):
        indices = draw("+-?-" * 75, Sampling(30, 10), device, images=3000).indices
        tally = indices.flatten().bincount(minlength=300)
        assert_even(tally[0::4])
        assert_even(tally[1::2])

    @pytest.mark.parametrize("choices", [3, 4, 7])
    def test_every_ordered_pair_is_as_likely(self, device, choices):
        first, second = draw("-" * choices, Sampling(2, 0), device, images=6000).indices.T
        tally = (first * choices + second).bincount(minlength=choices**2).view(choices, choices).cpu()
        assert_even(tally[~torch.eye(choices, dtype=torch.bool)])

    def test_an_object_is_as_likely_as_a_positive_prior(self, device):
        own = torch.tensor([BOX] * 4000, device=device)
        found = draw("+++", Sampling(1, 1), device, images=4000, boxes_as_priors=own)
        assert_even((found.indices.flatten() + 1).bincount(minlength=4))


def test_the_sample_follows_torchs_seed(device):
    def indices(seed=None):
        if seed is not None:
            torch.manual_seed(seed)
        return draw("-" * 500, Sampling(20, 0), device, images=2).indices.tolist()

    first, following = indices(1), indices()
    assert indices(1) == first and first[0] != first[1]
    assert following != first and indices(2) != first
