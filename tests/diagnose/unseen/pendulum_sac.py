"""Stable-Baselines3 SAC on Pendulum with an automatic entropy coefficient."""
# kind: healthy

import gymnasium as gym
from stable_baselines3 import SAC

settings = {
    "learning_rate": 3e-3,
    "buffer_size": 5000,
    "learning_starts": 100,
    "batch_size": 64,
    "ent_coef": "auto",
    "policy_kwargs": {"net_arch": [32, 32]},
}

env = gym.make("Pendulum-v1")
model = SAC("MlpPolicy", env, seed=2, device="cpu", **settings)
model.learn(total_timesteps=420)

obs, _ = env.reset(seed=2)
total, done = 0.0, False
while not done:
    action, _ = model.predict(obs, deterministic=True)
    obs, reward, terminated, truncated, _ = env.step(action)
    total += float(reward)
    done = terminated or truncated
print(f"evaluation return {total:.1f}")
