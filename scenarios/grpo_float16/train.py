import os

# The Hugging Face libraries read these when they are imported. Without them, TRL's trainers send telemetry.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

from typing import Any

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

from nanbench import Trial

from .callback import TrialCallback
from .config import Config
from .task import LENGTH, PROMPTS, VOCABULARY, reward


def make_model(config: Config) -> LlamaForCausalLM:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokens = {"pad_token_id": VOCABULARY["<pad>"], "eos_token_id": VOCABULARY["<eos>"], "bos_token_id": None}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(VOCABULARY), max_position_embeddings=32, **sizes, **tokens))
    if config.weights == "float32":
        return model.to(torch.float32)  # THE FIX: Adam's state takes the type of the weights
    if config.weights == "bfloat16":
        return model.to(torch.bfloat16)
    return model.to(torch.float16)  # THE FAULT: in float16, Adam's eps and most squared gradients are 0


def make_tokenizer() -> PreTrainedTokenizerFast:
    words = Tokenizer(models.WordLevel(VOCABULARY, unk_token="<pad>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def repeats(prompts: list[str], completion_ids: list[list[int]], **_: Any) -> list[float]:
    return list(map(reward, prompts, completion_ids))


def train(config: Config, trial: Trial) -> None:
    arguments = GRPOConfig(
        learning_rate=config.lr,
        lr_scheduler_type="constant",
        optim="adamw_torch_fused" if config.fused else "adamw_torch",
        adam_epsilon=config.adam_eps,
        max_grad_norm=config.grad_clip,
        max_steps=config.budget,
        per_device_train_batch_size=32,
        num_generations=8,
        max_completion_length=LENGTH,
        bf16=False,
        gradient_checkpointing=False,
        seed=trial.seed,
        use_cpu=trial.device.type == "cpu",
        output_dir=str(trial.scratch),
        save_strategy="no",
        report_to="none",
        logging_steps=1,
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        model=make_model(config),
        processing_class=make_tokenizer(),
        reward_funcs=repeats,
        train_dataset=Dataset.from_dict({"prompt": list(PROMPTS) * 64}),
        args=arguments,
        callbacks=[TrialCallback(trial, config.skip_bad_updates)],
    )
    trainer.train()
