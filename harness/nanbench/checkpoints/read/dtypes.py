"""Element types, and turning their bytes into floats that numpy can compare."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Dtype:
    name: str
    size: int
    floating: bool = True

    def decode(self, raw: bytes, big_endian: bool) -> NDArray[Any]:
        """Returns one row for each element: one float, or two for a complex number."""
        order = ">" if big_endian else "<"
        parts = 2 if self.name.startswith("complex") else 1
        values: NDArray[Any]
        if self.name == "bfloat16":
            values = (np.frombuffer(raw, f"{order}u2").astype(np.uint32) << 16).view(np.float32)
        elif self.size == 1:
            values = _float8_values(self.name)[np.frombuffer(raw, np.uint8)]
        else:
            values = np.frombuffer(raw, f"{order}f{self.size // parts}")
        # numpy compares float16 in software, many times slower.
        return (values.astype(np.float32) if values.itemsize == 2 else values).reshape(-1, parts)


@cache
def _float8_values(name: str) -> NDArray[np.float32]:
    codes = np.arange(256)
    if name == "float8_e8m0fnu":
        return np.where(codes == 255, np.nan, 2.0 ** (codes - 127)).astype(np.float32)
    mantissa_bits = 3 if "e4m3" in name else 2
    bias = 2 ** (6 - mantissa_bits) - (0 if name.endswith("uz") else 1)
    exponent, mantissa = np.divmod(codes % 128, 2**mantissa_bits)
    values = ((exponent > 0) + mantissa / 2**mantissa_bits) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if name.endswith("uz"):
        values[128] = np.nan
    elif name.endswith("fn"):
        values[codes % 128 == 127] = np.nan
    else:
        values = np.where(exponent == 31, np.where(mantissa == 0, np.inf, np.nan), values)
    return np.asarray(np.where(codes < 128, values, -values), np.float32)


# torch's name, bytes, torch's storage class, safetensors' name
_TABLE = (
    ("float64", 8, "DoubleStorage", "F64"),
    ("float32", 4, "FloatStorage", "F32"),
    ("float16", 2, "HalfStorage", "F16"),
    ("bfloat16", 2, "BFloat16Storage", "BF16"),
    ("float8_e5m2", 1, None, "F8_E5M2"),
    ("float8_e4m3fn", 1, None, "F8_E4M3"),
    ("float8_e5m2fnuz", 1, None, "F8_E5M2FNUZ"),
    ("float8_e4m3fnuz", 1, None, "F8_E4M3FNUZ"),
    ("float8_e8m0fnu", 1, None, "F8_E8M0"),
    ("complex32", 4, None, None),
    ("complex64", 8, "ComplexFloatStorage", "C64"),
    ("complex128", 16, "ComplexDoubleStorage", None),
    ("bool", 1, "BoolStorage", "BOOL"),
    ("int8", 1, "CharStorage", "I8"),
    ("int16", 2, "ShortStorage", "I16"),
    ("int32", 4, "IntStorage", "I32"),
    ("int64", 8, "LongStorage", "I64"),
    ("uint8", 1, "ByteStorage", "U8"),
    ("uint8", 1, "UntypedStorage", None),
    ("uint16", 2, None, "U16"),
    ("uint32", 4, None, "U32"),
    ("uint64", 8, None, "U64"),
    ("qint8", 1, "QInt8Storage", None),
    ("qint32", 4, "QInt32Storage", None),
    ("quint8", 1, "QUInt8Storage", None),
    ("quint4x2", 1, "QUInt4x2Storage", None),
    ("quint2x4", 1, "QUInt2x4Storage", None),
)
BY_NAME = {name: Dtype(name, size, "float" in name or "complex" in name) for name, size, _, _ in _TABLE}
BY_STORAGE = {storage: BY_NAME[name] for name, _, storage, _ in _TABLE if storage}
BY_SAFETENSORS_NAME = {code: BY_NAME[name] for name, _, _, code in _TABLE if code}
BY_NUMPY_CODE = {np.dtype(name).str[1:]: dtype for name, dtype in BY_NAME.items() if name in np.sctypeDict}
