"""How the arrays of each library are lent to Weft, and how results become its arrays. No library is imported here."""

import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from weft import _native
from weft._native import Error, Tensor

# As DLPack numbers them.
_GPU_DEVICES = (2, 13)
_DEFAULT_STREAM = 1


def _footprint(address: int, shape: Sequence[int], byte_strides: Sequence[int], itemsize: int) -> Any:
    layout = {
        "data": (address, True),
        "shape": tuple(shape),
        "strides": tuple(byte_strides),
        "typestr": f"|V{itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__={**layout, "version": 3})) if address else None


class Library:
    """Any array with `__dlpack__`. Its work is ordered through the default stream, and a call waits for its own."""

    has_streams = False

    def __init__(self, from_dlpack: Callable[[Tensor], Any] | None = None) -> None:
        self._from_dlpack = from_dlpack

    def is_on_gpu(self, array: Any) -> bool:
        return array.__dlpack_device__()[0] in _GPU_DEVICES

    def stream(self, _array: Any, /) -> int | None:
        """That on which to work with an array on the GPU. None: Weft's own."""
        return 0

    def dense(self, array: Any, _is_written: bool, /) -> Any:
        """The array if it can be lent as it is, or else a copy."""
        return array

    def lend(self, array: Any, stream: int | None, /) -> Any:
        """Something that the native module takes, with the array's pending work ordered before that on `stream`."""
        order = {"stream": stream or _DEFAULT_STREAM} if self.is_on_gpu(array) else {}
        try:
            return array.__dlpack__(max_version=(1, 0), **order)
        except TypeError:
            return array.__dlpack__(**order)

    def lend_in_own_stream(self, array: Any, stream: int | None, /) -> Any:
        return self.lend(array, stream)

    def lend_plain(self, _arrays: Sequence[Any], /) -> list[Any] | None:
        """All at once in the library's own stream, if each is its own, on a GPU, and needs no copy."""
        return None

    def without_gradient(self, array: Any, /) -> Any:
        return array

    def finish_writing(self, array: Any, dense: Any, /) -> None:
        if dense is not array:
            array[...] = dense

    def footprint(self, _array: Any, /) -> Any:
        """A NumPy array at the same addresses, or None. It may lie on a GPU, so it is never read."""
        return None

    def empty(self, _like: Any, _shape: Sequence[int], _dtype: str, /) -> Any:
        """A buffer for a result on the GPU from the library's own pool, which knows its streams; or None."""
        return None

    def adopt(self, result: Tensor, /) -> Any:
        return self._from_dlpack(result) if self._from_dlpack else result


class _Own(Library):
    def stream(self, _array: Any, /) -> None:
        return None

    def lend(self, array: Any, _stream: int | None, /) -> Any:
        return array


class _NumPy(_Own):
    def is_on_gpu(self, _array: Any, /) -> bool:
        return False

    def dense(self, array: Any, is_written: bool, /) -> Any:
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
            raise Error("expected an array without a mask; fill the masked elements first")
        if is_written and not array.flags.writeable:
            raise Error("expected an array to write into, found one that is read-only")
        if type(array) is np.ndarray and array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
            return array
        return np.require(np.asarray(array), array.dtype.newbyteorder("="), ("C", "A"))

    def footprint(self, array: Any, /) -> Any:
        return array

    def adopt(self, result: Tensor, /) -> Any:
        return result.numpy()


class _Torch(Library):
    has_streams = True

    def __init__(self) -> None:
        super().__init__()
        self._torch = torch = sys.modules["torch"]
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        # The public way takes five microseconds.
        self._stream_of: Callable[[int], int] = getattr(
            torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
        )

    def is_on_gpu(self, array: Any) -> bool:
        return bool(array.is_cuda)

    def stream(self, array: Any, /) -> int:
        return self._stream_of(array.get_device())

    def dense(self, array: Any, _is_written: bool, /) -> Any:
        if array.layout is not self._torch.strided or not (array.is_cuda or array.is_cpu):
            raise Error(f"expected a dense tensor on the CPU or a GPU, found {array.layout} on {array.device}")
        if array.requires_grad and self._torch.is_grad_enabled():
            raise Error("its gradient would be lost; use weft.to_torch, torch.no_grad() or detach()")
        if array.is_contiguous() and not array.is_neg() and (array.is_cuda or not array.data_ptr() % array.itemsize):
            return array
        return array.detach().resolve_neg().clone(memory_format=self._torch.contiguous_format)

    def lend(self, array: Any, stream: int | None, /) -> Any:
        if not array.is_cuda:
            return self._to_dlpack(array)
        with self._torch.cuda.device(array.device):
            return super().lend(array.detach(), stream)

    def without_gradient(self, array: Any, /) -> Any:
        return array.detach()

    def lend_in_own_stream(self, array: Any, _stream: int | None, /) -> Any:
        return self._to_dlpack(array)

    def lend_plain(self, arrays: Sequence[Any], /) -> list[Any] | None:
        plain, strided = self._torch.Tensor, self._torch.strided
        for array in arrays:
            if type(array) is not plain or not array.is_cuda or array.layout is not strided:
                return None
            if array.requires_grad or not array.is_contiguous() or array.is_neg():
                return None
        return list(map(self._to_dlpack, arrays))

    def finish_writing(self, array: Any, dense: Any, /) -> None:
        if dense is not array:
            array.copy_(dense)
        elif not array.is_inference():
            self._torch.autograd.graph.increment_version(array)

    def footprint(self, array: Any, /) -> Any:
        return _footprint(
            array.data_ptr(), array.shape, [step * array.itemsize for step in array.stride()], array.itemsize
        )

    def empty(self, like: Any, shape: Sequence[int], dtype: str, /) -> Any:
        return like.new_empty(shape, dtype=getattr(self._torch, dtype))

    def adopt(self, result: Tensor, /) -> Any:
        return self._torch.from_dlpack(_native.to_capsule(result))


class _CuPy(Library):
    has_streams = True

    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]
        super().__init__(self._cupy.from_dlpack)

    def stream(self, array: Any, /) -> int:
        return int(self._cupy.cuda.get_current_stream(array.device.id).ptr)

    def dense(self, array: Any, _is_written: bool, /) -> Any:
        return array if array.flags.c_contiguous else array.copy(order="C")

    def footprint(self, array: Any, /) -> Any:
        return _footprint(array.data.ptr, array.shape, array.strides, array.itemsize)

    def empty(self, like: Any, shape: Sequence[int], dtype: str, /) -> Any:
        with like.device:
            return None if dtype == "bfloat16" else self._cupy.empty(shape, dtype)


class _Jax(Library):
    def __init__(self) -> None:
        super().__init__(sys.modules["jax"].numpy.from_dlpack)

    def dense(self, array: Any, is_written: bool, /) -> Any:
        if is_written:
            raise Error("expected an array to write into, found one of JAX, which cannot change")
        return array


NUMPY = _NumPy()
_libraries: dict[type, Library | None] = {np.ndarray: NUMPY, Tensor: _Own()}


def _find_library(array: Any) -> Library | None:
    if isinstance(array, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        raise Error("JAX cannot trace a Weft function; call it outside jax.jit, or through jax.pure_callback")
    if isinstance(array, np.ndarray):
        return NUMPY
    for package, name, library in (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy), ("jax", "Array", _Jax)):
        base = getattr(sys.modules.get(package), name, None)
        if base is not None and isinstance(array, base):
            return next((known for known in _libraries.values() if type(known) is library), None) or library()
    if not hasattr(type(array), "__dlpack__"):
        return None
    if hasattr(array, "__array_namespace__"):
        return Library(array.__array_namespace__().from_dlpack)
    return Library(getattr(sys.modules.get(type(array).__module__.partition(".")[0]), "from_dlpack", None))


def library_of(array: Any) -> Library | None:
    """None if it is not an array."""
    try:
        return _libraries[type(array)]
    except KeyError:
        return _libraries.setdefault(type(array), _find_library(array))


def from_bytes(content: bytes, dtype: str, shape: Sequence[int], device: str) -> Tensor:
    """Pickles name this function."""
    return _native.from_bytes(content, dtype, shape, device)


def from_numbers(numbers: Any, dtype: str | None) -> Any:
    """A NumPy array for a number or nested lists of them. They take `dtype`, unless that would change an integer."""
    try:
        found = np.asarray(numbers)
    except (TypeError, ValueError):
        found = np.asarray(None)
    if found.dtype.kind not in "biufV":
        raise Error(f"expected an array or numbers, found {type(numbers).__name__}")
    if dtype is None or not isinstance(numbers, int | float | list | tuple | np.generic):
        return found
    if dtype == "bfloat16":
        single = np.asarray(found, np.float32).view(np.uint32)
        rounded = np.where(np.isnan(found), 0x7FC0, (single + 0x7FFF + (single >> 16 & 1)) >> 16)
        return from_bytes(rounded.astype(np.uint16).tobytes(), dtype, found.shape, "cpu")
    wanted = np.dtype(dtype)
    if wanted.kind != "f" and found.size and found.dtype.kind == "f":
        raise Error(f"expected {dtype}, found {numbers if found.ndim == 0 else 'floats'}")
    converted = found.astype(wanted)
    if wanted.kind != "f" and converted.tolist() != found.tolist():
        raise Error(f"expected {dtype}, found {numbers if found.ndim == 0 else 'integers'} outside its range")
    return converted


def lend_complete(array: Any) -> Any:
    """For Weft's own streams: what the native module takes, once the work that writes the array is done."""
    library = library_of(array)
    if library is None:
        library, array = NUMPY, from_numbers(array, None)
    dense = library.dense(library.without_gradient(array), False)
    lent = library.lend(dense, None)
    if library.is_on_gpu(dense) and library.stream(dense) is not None:
        _native.wait_for_gpu(dense.__dlpack_device__()[1])
    return lent


def tensor(array: Any, device: str = "cpu") -> Tensor:
    """Copies an array into Weft's memory on "cpu", "cuda" or "cuda:N", where it can stay between calls."""
    return _native.copy_tensor(lend_complete(array), str(device))
