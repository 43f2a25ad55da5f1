"""A compiled function, called on any library's arrays."""

import itertools
import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from weft import _native
from weft._arrays import NUMPY, Library, from_numbers, lend_complete, library_of
from weft._native import Error
from weft._report import Report, Timer
from weft._signature import Signature, result_shapes

if TYPE_CHECKING:
    from weft._module import Module

_EXPLAIN, _BENCHMARK, _PROFILE = range(3)
_MOST_REMEMBERED_SHAPES = 256


def _holds_arrays(value: Any) -> bool:
    return (
        isinstance(value, tuple | list) and len(value) > 0 and (bool(library_of(value[0])) or _holds_arrays(value[0]))
    )


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple | list) and any(library_of(item) or _holds_arrays(item) for item in value):
            yield from _flattened(value)
        else:
            yield value


class Function(_native.Caller):
    """Call it with arrays or numbers, by position or by name. Any number of threads may call it at once.

    It returns one result, a tuple of several, or None. They are arrays of the same library, and on the same device, as
    the first input that is on a GPU, or else the first. `out=` gives buffers for them: an array, or a sequence in which
    None leaves a result to Weft. A buffer that is also an input is updated in place.

    With PyTorch's or CuPy's arrays on a GPU, the call goes into their current stream and returns without waiting.
    """

    def __init__(self, module: "Module", index: int) -> None:
        super().__init__(module._session, index)
        self._module = module
        self._index = index
        self._signature = module._signatures[index]
        self._written = [i for i, parameter in enumerate(self._signature.parameters) if parameter.written]
        self._result_types: dict[tuple[Any, ...], list[tuple[list[int], str] | None]] = {}

    @property
    def signature(self) -> Signature:
        return self._signature

    def __repr__(self) -> str:
        return f"<weft.Function {self._signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._module, self._index)

    def prepare(self, *shapes: Sequence[int], device: str = "cpu") -> None:
        """Does ahead what would slow the first calls with inputs of these shapes on `device`."""
        try:
            extents = [[operator.index(extent) for extent in shape] for shape in shapes]
        except TypeError:
            raise TypeError("prepare takes a shape for each input, such as (8, 64)") from None
        self._module._session.prepare(self._index, extents, str(device))

    def benchmark(self, *inputs: Any, **timer: Unpack[Timer]) -> Report:
        """Times copying in, computing, copying out and all three, each with the device waited for."""
        return self._inspect(_BENCHMARK, inputs, timer)

    def profile(self, *inputs: Any, **timer: Unpack[Timer]) -> Report:
        """Times each kernel and copy, and compares it with what this machine can do."""
        return self._inspect(_PROFILE, inputs, timer)

    def explain(self, *inputs: Any) -> Report:
        """Says where each kernel goes for these inputs, and why."""
        return self._inspect(_EXPLAIN, inputs, {})

    def _inspect(self, kind: int, inputs: Sequence[Any], timer: Timer) -> Report:
        if unknown := sorted(timer.keys() - Timer.__optional_keys__):
            known = ", ".join(Timer.__annotations__)
            raise TypeError(f"inputs go by position here, and the timer has no option {unknown[0]}; it has {known}")
        settings: dict[str, Any] = {**dict.fromkeys(Timer.__optional_keys__), "cold_cache": False}
        lent = [lend_complete(array) for array in self._as_arrays(inputs)[0]]
        table, data = self._module._session.inspect(kind, self._index, lent, **{**settings, **timer})
        return Report(json.loads(data), table)

    def _blame(self, position: int, input_count: int, error: Error) -> Error:
        parameters = self._signature.parameters
        if position >= input_count:
            return Error(f"{self._signature.name}: the buffer for result {position - input_count}: {error}")
        name = parameters[position].name if position < len(parameters) else position
        return Error(f"{self._signature.name}: input {name}: {error}")

    def _in_order(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        """Takes the parameters out of `named`."""
        ordered = list(_flattened(inputs))
        names = [parameter.name for parameter in self._signature.parameters]
        for name in names[len(ordered) :]:
            if name not in named:
                break
            ordered.append(named.pop(name))
        for name in named:
            if name in names[: len(ordered)] and name != "out":
                raise Error(f"{self._signature.name}: input {name} is given twice")
            if name in names[len(ordered) :]:
                raise Error(f"{self._signature.name}: input {names[len(ordered)]} is missing")
            if name != "out":
                raise Error(f"{self._signature.name} has no input {name}; it has {', '.join(names) or 'none'}")
        return ordered

    def _as_arrays(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Library | None]]:
        """Numbers become NumPy arrays, but belong to no library."""
        libraries = [library_of(value) for value in inputs]
        if None not in libraries:
            return list(inputs), libraries
        arrays = list(_flattened(inputs))
        libraries = [library_of(value) for value in arrays]
        parameters = self._signature.parameters
        for i, library in enumerate(libraries):
            try:
                if library is None and i in self._written:
                    raise Error(f"expected an array to write into, found {type(arrays[i]).__name__}")
                if library is None:
                    arrays[i] = from_numbers(arrays[i], parameters[i].dtype if i < len(parameters) else None)
            except Error as error:
                raise self._blame(i, len(arrays), error) from None
        return arrays, libraries

    def _buffers(self, out: Any) -> list[Any]:
        buffers = list(out) if isinstance(out, tuple | list) else [out]
        if len(buffers) != len(self._signature.results):
            expected = len(self._signature.results)
            raise Error(f"{self._signature.name}: expected out to hold {expected} buffers, found {len(buffers)}")
        for i, buffer in enumerate(buffers):
            if buffer is not None and library_of(buffer) is None:
                raise self._blame(i, 0, Error(f"expected an array, found {type(buffer).__name__}"))
        return buffers

    def _refuse_hidden_overlap(self, buffers: list[Any], written: list[tuple[Library, Any, Any]]) -> None:
        """The VM checks only what it is lent, and a strided buffer is lent as a copy."""
        if not buffers[1:] or all(dense is array for _, array, dense in written):
            return
        footprints = [library.footprint(buffer) if (library := library_of(buffer)) else None for buffer in buffers]
        for (i, first), (j, second) in itertools.combinations(enumerate(footprints), 2):
            if first is not None and second is not None and np.shares_memory(first, second):
                raise Error(f"{self._signature.name}: the buffers for results {i} and {j} overlap")

    def _known_results(self, inputs: Sequence[Any]) -> list[tuple[list[int], str] | None]:
        """The shape and dtype of each result, if they are known ahead."""
        shapes = tuple([getattr(array, "shape", ()) for array in inputs])
        types = self._result_types.get(shapes)
        if types is None:
            if len(self._result_types) >= _MOST_REMEMBERED_SHAPES:
                self._result_types.clear()
            types = self._result_types[shapes] = [
                (shape, result.dtype) if result.dtype and shape is not None and _is_known(shape) else None
                for result, shape in zip(self._signature.results, result_shapes(self._signature, shapes), strict=True)
            ]
        return types

    def _call(self, inputs: Sequence[Any], named: dict[str, Any]) -> Any:
        library = library_of(inputs[0]) if inputs and not named and not self._written else None
        if library and (lent := library.lend_plain(inputs)):
            results = self._run_plain(library, inputs, lent)
        else:
            inputs = self._in_order(inputs, named) if named else inputs
            out = named.get("out")
            results = self._run(inputs, [] if out is None else self._buffers(out), stays_on_gpu=False)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _run_plain(self, library: Library, inputs: Sequence[Any], lent: list[Any]) -> list[Any]:
        """A short way through `_run` for the usual call on a GPU, whose time is mostly Python's."""
        stream = library.stream(inputs[0])
        buffers = [known and library.empty(inputs[0], *known) for known in self._known_results(inputs)]
        lent_buffers = [None if made is None else library.lend_in_own_stream(made, stream) for made in buffers]
        results = self._module._session.call(self._index, lent, lent_buffers, stream, False, False)
        return _adopted(results, library, inputs, buffers)

    def _run(self, inputs: Sequence[Any], buffers: list[Any], stays_on_gpu: bool) -> list[Any]:
        arrays, libraries = self._as_arrays(inputs)
        count = len(arrays)
        if buffers:
            arrays += buffers
            libraries += [library_of(buffer) for buffer in buffers]
        lead, on_gpu = _leader(arrays, libraries)
        stream = None if on_gpu is None else lead.stream(on_gpu)

        lent: list[Any] = []
        written = []
        try:
            for i, library in enumerate(libraries):
                array = arrays[i]
                if array is None:
                    lent.append(None)
                    continue
                library = library or library_of(array) or NUMPY  # noqa: PLW2901
                is_written = i >= count or i in self._written
                dense = library.dense(array, is_written)
                lent.append(
                    library.lend_in_own_stream(dense, stream) if library is lead else library.lend(dense, stream)
                )
                if is_written:
                    written.append((library, array, dense))
        except Error as error:
            raise self._blame(len(lent), count, error) from None
        self._refuse_hidden_overlap(buffers, written)

        lent_buffers = lent[count:]
        if on_gpu is not None and lead.has_streams and not self._written:
            buffers = buffers or [None] * len(self._signature.results)
            lent_buffers = lent_buffers or buffers.copy()
            for i, known in enumerate(self._known_results(arrays[:count])):
                if known and buffers[i] is None and (made := lead.empty(on_gpu, *known)) is not None:
                    buffers[i], lent_buffers[i] = made, lead.lend_in_own_stream(made, stream)
        waits = stream is not None and not (lead.has_streams and _agree(lead, arrays, libraries))
        results = self._module._session.call(self._index, lent[:count], lent_buffers, stream, stays_on_gpu, waits)
        for library, array, dense in written:
            library.finish_writing(array, dense)
        return _adopted(results, lead, arrays, buffers)


def _adopted(results: list[Any], lead: Library, arrays: Sequence[Any], buffers: list[Any]) -> list[Any]:
    return [
        buffers[i] if result is None else arrays[result] if isinstance(result, int) else lead.adopt(result)
        for i, result in enumerate(results)
    ]


def _is_known(shape: list[Any]) -> bool:
    return all(extent is not None and extent >= 0 for extent in shape)


def _leader(arrays: list[Any], libraries: list[Library | None]) -> tuple[Library, Any]:
    """The library whose arrays the results are, and an array of it on the GPU if there is one."""
    own: tuple[Library, Any] | None = None
    for array, library in zip(arrays, libraries, strict=True):
        if library is not None and library.is_on_gpu(array):
            # Weft's own tensors are always complete, so they can follow any stream.
            if type(array) is not _native.Tensor:
                return library, array
            own = own or (library, array)
    return own or (next(filter(None, libraries), NUMPY), None)


def _agree(lead: Library, arrays: list[Any], libraries: list[Library | None]) -> bool:
    """Whether all the arrays on the GPU are ordered by the same stream."""
    return libraries.count(lead) == len(libraries) or not any(
        library is not None and library is not lead and library.is_on_gpu(array)
        for array, library in zip(arrays, libraries, strict=True)
    )
