"""Stable-Baselines3 PPO on CartPole with a linearly decaying learning rate."""
# kind: healthy

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def linear_schedule(start):
    return lambda remaining: start * remaining


def main():
    env = make_vec_env("CartPole-v1", n_envs=4, seed=1)
    model = PPO(
        "MlpPolicy",
        env,
        n_steps=64,
        batch_size=64,
        n_epochs=5,
        learning_rate=linear_schedule(1e-3),
        seed=1,
        device="cpu",
    )
    model.learn(total_timesteps=4352)
    mean, std = evaluate_policy(model, env, n_eval_episodes=4)
    print(f"return {mean:.1f} +/- {std:.1f}")


if __name__ == "__main__":
    main()
