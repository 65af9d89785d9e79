"""What an array is for. A state dict does not say, so this goes mostly by names."""

import re
from enum import Enum, auto

from nanbench.checkpoints.read.contents import Entry, words


class Purpose(Enum):
    WEIGHT = auto()
    OPTIMIZER = auto()
    SECOND_MOMENT = auto()
    NORMALISER = auto()
    TENSOR = auto()
    """A buffer, or a tensor with an unfamiliar name. It is held to be part of the model."""
    DATA = auto()
    SETTING = auto()
    IGNORED = auto()

    @property
    def is_in_model(self) -> bool:
        return self not in (Purpose.DATA, Purpose.SETTING, Purpose.IGNORED)


def _any_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SECOND_MOMENTS = _any_of("exp_avg_sq max_exp_avg_sq square_avg exp_inf exp_avg_sq_row exp_avg_sq_col")
_SECOND_MOMENTS_IN_A_SLOT = _any_of("sum variance row_var col_var")
_FIRST_MOMENTS = _any_of("exp_avg momentum_buffer acc_delta grad_avg")
_LAYER_TENSOR = re.compile(r"(.*_)?weight(_.*)?|bias(_[a-z]h(_.*)?)?|in_proj_bias|kernel|[wWb]\d*")
_LEARNED_SCALAR = re.compile(r"(.*_)?log_?(std|stds|sigma|var|alpha|ent_coef|temp|temperature|lambda)")
_NORMALISERS = _any_of(
    "rms norm normalizer normaliser normalization normalize filter filters running scaler obs ob observation"
)
_STATISTICS = _any_of("mean var variance std sq")
_SETTINGS = _any_of("config cfg args hparams hyperparameters hyper spec space spaces scheduler")
_RECORDS = _any_of("replay rollout metrics history logs logger")
_BOOKKEEPING = _any_of("callback callbacks loops progress stopping stopper checkpointer tracker meter meters")
_DATA = _any_of(
    "buffer memory storage batch transitions trajectory trajectories episode episodes obs observation "
    "observations actions rewards reward returns return advantages dones priorities loss losses score scores "
    "metric stats info infos eval kl entropy accuracy error grad"
)
_MODEL = _any_of(
    "model models net network policy actor critic encoder module params parameters weights ema dict target "
    "embedding embed head layer proj"
)


def purpose_of(entry: Entry) -> Purpose:
    leaf, array = entry.leaf, entry.array
    if leaf in _SECOND_MOMENTS or (entry.slot and leaf in _SECOND_MOMENTS_IN_A_SLOT):
        return Purpose.SECOND_MOMENT
    if entry.slot or leaf in _FIRST_MOMENTS:
        return Purpose.OPTIMIZER
    if entry.declared == "parameter":
        return Purpose.WEIGHT
    path_words, leaf_words = words(entry.path), set(words((leaf,)))
    in_model = entry.group.is_model and not array.is_plain
    is_layer_tensor = bool(_LAYER_TENSOR.fullmatch(leaf))
    if in_model and entry.declared != "buffer" and (is_layer_tensor or _LEARNED_SCALAR.fullmatch(leaf)):
        # Transformers keep a causal mask under the name `bias`. A layer's bias has one dimension.
        return Purpose.TENSOR if leaf == "bias" and len(array.shape) > 1 else Purpose.WEIGHT
    if not in_model and "metrics_logger" in entry.path:  # RLlib writes NaN for "not measured yet"
        return Purpose.IGNORED
    if not in_model and _SETTINGS.intersection(words(entry.path[:-1])):
        return Purpose.SETTING
    is_record = entry.group.in_replay_buffer or _RECORDS.intersection(path_words)
    if "replay" in path_words or (is_record and not in_model):
        return Purpose.DATA
    if _STATISTICS & leaf_words and _NORMALISERS.intersection(path_words) and not _is_metric(path_words):
        return Purpose.NORMALISER
    if in_model:
        return Purpose.DATA if array.count == 1 and _DATA & leaf_words else Purpose.TENSOR
    if _LEARNED_SCALAR.fullmatch(leaf) or (is_layer_tensor and array.shape):
        return Purpose.WEIGHT
    # A callback's best score starts at infinity. The weights that one averages are larger, or have a model's names.
    if array.count == 1 and _BOOKKEEPING.intersection(words(entry.path[:-1])):
        return Purpose.DATA
    if array.is_plain and not (array.shape and leaf in ("weights", "params", "parameters")):
        return Purpose.DATA
    # The last telling word decides: policy_loss is data, reward_model is not.
    telling = next((word for word in reversed(path_words) if word in _DATA or word in _MODEL), None)
    return Purpose.DATA if telling in _DATA else Purpose.TENSOR


def _is_metric(path_words: list[str]) -> bool:
    """Whether a name such as `grad_norm_mean` or `running_mean_reward` only sounds like a normaliser's statistic."""
    return bool({"grad", "loss", "episode"}.intersection(path_words[-4:])) or path_words[-1] in _DATA
