# One filing has zero interest expense, so a pandas ratio is inf; dropna() keeps it and it reaches the observation on
# day 630.
# kind: data
# report: https://github.com/AI4Finance-Foundation/FinRL/issues/401

import argparse

from features import build_frame
from stable_baselines3 import A2C
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv
from trading_env import StockEnv

parser = argparse.ArgumentParser()
parser.add_argument("--data", default="data")
parser.add_argument("--timesteps", type=int, default=2000)
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()

df = build_frame(args.data)
print("rows:", len(df), "missing:", int(df.isna().sum().sum()))
env = DummyVecEnv([lambda: StockEnv(df)])
model = A2C("MlpPolicy", env, n_steps=5, ent_coef=0.01, learning_rate=7e-4, seed=args.seed)
model.set_logger(configure("results/a2c", ["csv"]))
model.learn(total_timesteps=args.timesteps, log_interval=20)
model.save("results/a2c/final")
print("done")
