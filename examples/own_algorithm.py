"""An algorithm of your own: DroQ (Hiraoka et al. 2022), SAC with dropout in its critics.

python examples/own_algorithm.py                                   a tiny run
nnabla-lab agents train algorithm=own_algorithm:DroQ train.updates=20 algorithm.delay=20
"""

import sys

import rl_agents
from nnabla_core import Scope, Step
from nnabla_core.config import Count, Decay, VariantConfig

# isort: split

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF


class DropoutCritics:
    """Two networks Q(s, a), with dropout and layer normalisation in each hidden layer."""

    def __init__(self, scope: Scope, widths: tuple[int, ...], dropout: float) -> None:
        self.scope = scope
        self.widths = widths
        self.dropout = dropout

    def __call__(self, s: nn.Variable, a: nn.Variable) -> list[nn.Variable]:
        with self.scope:
            return [self.network(F.concatenate(s, a, axis=1), name) for name in ("q1", "q2")]

    def network(self, x: nn.Variable, name: str) -> nn.Variable:
        for index, width in enumerate(self.widths):
            with nn.parameter_scope(f"{name}/hidden{index}"):
                x = F.relu(PF.layer_normalization(F.dropout(PF.affine(x, width), self.dropout)))
        return PF.affine(x, 1, name=f"{name}/output")


class DroQ(rl_agents.Algorithm):
    """Algorithm 2 of the paper. Dropout lets the critics take many updates for each step."""

    class Config(VariantConfig):
        dropout: Decay = 0.01
        """The share of each hidden layer that is dropped."""
        delay: Count = 1
        """Critic updates for each update of the actor."""

    actor_type = rl_agents.GaussianActor
    actor: rl_agents.GaussianActor

    def steps(self, learner: rl_agents.Learner) -> list[Step]:
        b = learner.batch
        scope = self.networks.scope("critic")
        critics = DropoutCritics(scope, self.networks.critic_widths, self.config.dropout)
        estimates = critics(b.s, b.a)  # creates the parameters, which the targets copy
        targets = self.networks.target_of(critics)
        alpha = rl_agents.Temperature(self.networks.scope("temperature"), initial=1.0)

        next_a, next_log_prob, _, _ = self.actor.sample(b.next_s)
        next_v = F.minimum2(*targets(b.next_s, next_a)) - alpha() * next_log_prob

        a, log_prob, _, _ = self.actor.sample(b.s)
        q1, q2 = critics(b.s, a)
        loss = F.mean(alpha() * log_prob - (q1 + q2) / 2)
        entropy = alpha.remember(-F.mean(log_prob))
        delay = self.config.delay
        return [
            learner.regression(scope, estimates, y=b.r + b.discount * next_v),
            learner.move_targets(),
            learner.actor_step(self.actor.scope, loss, assigns=[entropy], every=delay),
            alpha.step(-self.networks.action_size, learner.actor_learning_rate, every=delay),
        ]


if __name__ == "__main__":
    keys = ["algorithm=own_algorithm:DroQ", "run.dir=runs/droq", *sys.argv[1:]]
    rl_agents.train("sac/tiny", keys)
