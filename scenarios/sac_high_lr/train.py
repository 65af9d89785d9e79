from stable_baselines3 import SAC

from nanbench import Trial, mean_return
from nanbench.adapters.sb3 import train_model

from .config import Config
from .env import Dispatch


def train(config: Config, trial: Trial) -> None:
    model = SAC(
        "MlpPolicy",
        Dispatch(config.largest_demand),
        # THE FIX: a lower one
        learning_rate=config.lr,  # THE FAULT: steps this large push every action to where tanh has no slope
        batch_size=config.batch,
        ent_coef=config.temperature or "auto",
        gamma=0.5,
        buffer_size=20_000,
        policy_kwargs={"net_arch": [64, 64]},
        seed=trial.seed,
        device=trial.device,
    )

    def log_hazard() -> None:
        if model.log_ent_coef is not None:
            trial.hazard(model.log_ent_coef.detach())

    train_model(
        model, trial, before_rollout=log_hazard, grad_clip=config.grad_clip, skip_bad_updates=config.skip_bad_updates
    )
    # The returns in training still hold the random first steps.
    env = Dispatch(config.largest_demand)
    trial.score(mean_return(env, lambda demand: model.predict(demand, deterministic=True)[0], episodes=10), final=True)


def random_score(config: Config) -> float:
    return mean_return(Dispatch(config.largest_demand), episodes=200)
