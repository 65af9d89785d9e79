"""TRL's DPOTrainer, with the IPO loss, teaches a tiny language model to prefer low-numbered words."""

import argparse
import random

from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, set_seed
from trl import DPOConfig, DPOTrainer

WORDS, SHARE_OF_LONG_ANSWERS = 42, 0.03


def text(low: int, high: int, length: int) -> str:
    return "".join(f" w{random.randrange(low, high)}" for _ in range(length))


def answer(low: int, high: int) -> str:
    is_long = random.random() < SHARE_OF_LONG_ANSWERS
    return text(low, high, random.randint(45, 60) if is_long else random.randint(3, 12))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

set_seed(args.seed)
vocabulary = Tokenizer(models.WordLevel({f"w{index}": index for index in range(WORDS)}, unk_token="w0"))
vocabulary.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=vocabulary, pad_token="w0", eos_token="w1")
sizes = GPT2Config(vocab_size=WORDS, n_positions=64, n_embd=32, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=1)
model, reference = GPT2LMHeadModel(sizes), GPT2LMHeadModel(sizes)
reference.load_state_dict(model.state_dict())
pairs = [{"prompt": text(2, WORDS, 4), "chosen": answer(2, 22), "rejected": answer(22, WORDS)} for _ in range(160)]
config = DPOConfig(
    "out",
    loss_type="ipo",
    max_prompt_length=8,
    max_length=32,
    per_device_train_batch_size=4,
    num_train_epochs=1,
    learning_rate=3e-3,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    seed=args.seed,
    use_cpu=args.device == "cpu",
)
DPOTrainer(model, reference, args=config, train_dataset=Dataset.from_list(pairs), processing_class=tokenizer).train()
