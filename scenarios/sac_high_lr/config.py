from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    budget: int = 500
    """Updates of the actor. There is one for each step, after 100 random steps."""
    lr: float = 0.2
    """For the actor, the critics and the temperature."""
    largest_demand: float = 30.0
    """In the units that the agent observes."""
    temperature: float | None = None
    """A fixed one. With none, it is learned."""
    batch: int = 64
    grad_clip: float | None = None
    skip_bad_updates: bool = False
