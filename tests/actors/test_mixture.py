"""A mixture over two groups of three classes, against its table of all nine latents."""

import torch

from actors.networks.distributions import Categorical, Groups, Mixture


def table(distribution):
    if isinstance(distribution, Mixture):
        return torch.einsum("k,kab->ab", distribution.weights.probs(), table(distribution.parts))
    return torch.einsum("...a,...b->...ab", *distribution.probs().unbind(-2))


def random_mixture():
    return Mixture(Categorical(torch.randn(4)), Groups(3 * torch.randn(4, 2, 3), 0.01))


def test_samples_and_each_groups_probabilities_follow_the_table():
    mixture = random_mixture()
    z = mixture.sample(torch.rand(40_000, 3))
    torch.testing.assert_close(z[:, 0].T @ z[:, 1] / len(z), table(mixture), atol=0.01, rtol=0)
    torch.testing.assert_close(mixture.probs(), torch.stack([table(mixture).sum(1), table(mixture).sum(0)]))


def test_the_kl_is_bounded_from_above_and_a_part_that_fits_costs_only_its_weight():
    for _ in range(20):
        mixture, posterior = random_mixture(), Groups(3 * torch.randn(2, 3), 0.01)
        exact = (table(posterior) * (table(posterior) / table(mixture)).log()).sum()
        assert exact <= mixture.kl_from(posterior) + 1e-5

    parts = 20 * torch.eye(3)[:, None].expand(3, 2, 3)
    mixture = Mixture(Categorical(torch.tensor([0.7, 0.2, 0.1]).log()), Groups(parts, 0.001))
    torch.testing.assert_close(mixture.kl_from(Groups(parts[2], 0.001)), -torch.tensor(0.1).log())
