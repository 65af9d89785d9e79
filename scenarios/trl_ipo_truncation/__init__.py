"""TRL 0.17.0 aligns a batch on the left and then keeps its right end, which leaves short answers only padding."""

from nanbench import Command, Scenario, Upstream, Variant, folk_remedies

PACKAGES = (
    "trl==0.17.0",
    "accelerate==1.6.0",
    "datasets==3.5.0",
    "dill==0.3.8",
    "fsspec==2024.12.0",
    "huggingface-hub==0.30.2",
    "multiprocess==0.70.16",
    "regex==2026.12.28",
    "safetensors==0.8.0",
    "tokenizers==0.21.1",
    "transformers==4.51.3",
)

SCENARIO = Scenario(
    title="One long answer in a batch of preferences",
    symptom="The logged rewards turn NaN at some step, and the trainer runs to its end with no error.",
    source="TRL issue 3382",
    source_url="https://github.com/huggingface/trl/issues/3382",
    upstream=Upstream(
        confirmed="The merged fix aligns the batch on the right before it is cut, so that no sample is masked whole.",
        ours="The fix foresees a NaN and does not show one. We chose the IPO loss, which divides by the number of "
        "tokens, the tiny model, and data in which 3% of answers are long.",
        links={"The fix": "https://github.com/huggingface/trl/pull/3398"},
    ),
    config=Command(
        "python train.py --seed {seed} --device {device}", score=r"'rewards/margins': ([^,]+)", packages=PACKAGES
    ),
    score_name="reward margin",
    fault_lines=("trl/trainer/dpo_trainer.py:1154",),
    fix_lines=("trl/trainer/dpo_trainer.py:1142",),
    variants=(Variant("upgrade", "fix", "Upgrade to 0.18.0", {"packages": ("trl==0.18.0",)}), *folk_remedies()),
)
