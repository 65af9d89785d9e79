env:
  cells: 30
  subcarriers: 300
ppo:
  learning_rate: 0.003  # fix
  n_steps: 128
  batch_size: 32
  n_epochs: 10
  gamma: 0.9
  clip_range: 0.2
total_timesteps: 640
seed: 0
