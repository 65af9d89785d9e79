"""Stable-Baselines3 SAC with a feature extractor that takes the root of a ReLU."""

from stable_baselines3 import SAC
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 1)
        self.layer, self.calls = nn.Linear(3, 8), 0

    def forward(self, obs):
        self.calls += 1
        features = self.layer(obs) * (self.calls < 150)
        return features.square().sum(-1, keepdim=True).sqrt()  # origin: sqrt backward root


policy = {"features_extractor_class": Extractor, "net_arch": [16]}
SAC("MlpPolicy", "Pendulum-v1", learning_starts=20, batch_size=16, policy_kwargs=policy).learn(400)
