"""numpy's .npy layout, which is also that of each member of an .npz."""

from numpy.lib import format as npy

from nanbench.checkpoints.read.dtypes import BY_NUMPY_CODE
from nanbench.checkpoints.read.limits import Refused
from nanbench.checkpoints.read.pickles import read_pickle
from nanbench.checkpoints.read.tree import Unread, dense
from nanbench.checkpoints.read.workspace import Region, Workspace

NPY_MAGIC = npy.MAGIC_PREFIX
_LONGEST_HEADER = 2**16


def read_npy(region: Region, workspace: Workspace) -> object:
    """Returns the array, or the inert nodes of an array of objects. The order of the elements is not kept."""
    stream = region.part(0, min(region.size, _LONGEST_HEADER)).stream()
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    except Exception:  # the header goes through literal_eval and tokenize, which fail in many ways
        raise Refused("truncated or damaged: its .npy header cannot be read") from None
    data = region.part(stream.tell(), region.size - stream.tell())
    if dtype.hasobject:
        return read_pickle(data, workspace)[0]
    if dtype.kind in "USMm":
        return None
    if dtype.str[1:] not in BY_NUMPY_CODE:
        return Unread("a numpy array of records or of an unknown element type")
    return dense(data, BY_NUMPY_CODE[dtype.str[1:]], shape, dtype.str[0] == ">")
