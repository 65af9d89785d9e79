seed: 0
data:
  prompts_per_step: 8
  prompt_len: 4
rollout:
  n: 4
  temperature: 1.0
actor:
  lr: 0.001
  mini_batch_size: 2  # fix
  micro_batch_size: 16  # fix
  clip_ratio: 0.2
  kl_coef: 0.01
  grad_clip: 1.0
trainer:
  steps: 25
