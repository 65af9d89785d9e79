# SAC on a lidar with inf and NaN returns that are replaced before the observation.
# kind: healthy

from robot import CorridorRobot
from stable_baselines3 import SAC

model = SAC(
    "MlpPolicy",
    CorridorRobot(),
    learning_rate=3e-3,
    learning_starts=200,
    batch_size=64,
    train_freq=2,
    buffer_size=5000,
    policy_kwargs={"net_arch": [48, 48]},
    seed=1,
    verbose=1,
)
model.learn(700)
model.save("corridor")
