"""NumPy's arrays, scalars and RNGs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy

from ..core.adapter import SAMPLED, WHOLE_ARRAY_BYTES, Adapter, Shown, is_a, sample_of
from ..core.hashing import hash_bytes, hash_pieces, hash_text

SPAWNED = "n_children_spawned"


def digest(array: numpy.ndarray, sample: list[numpy.ndarray]) -> str:
    parts = [numpy.ascontiguousarray(part) for part in sample]
    return f"{array.dtype}{list(array.shape)} {hash_pieces((p.ctypes.data, p.nbytes) for p in parts)}"


def nudged(values: numpy.ndarray, epsilon: float) -> numpy.ndarray:
    """Each element moves up or down by about its last bit, and no RNG is drawn from."""
    signs = numpy.sign(numpy.sin(numpy.arange(values.size, dtype="float64") ** 2)).reshape(values.shape)
    return numpy.asarray(values * (1 + signs * epsilon)).astype(values.dtype)


def exactly(state: object) -> object:
    """repr shortens a long array."""
    if isinstance(state, dict):
        return {key: exactly(each) for key, each in state.items()}
    return state.tobytes().hex() if isinstance(state, numpy.ndarray) else state


def bits_of(generator: Any) -> Any:  # noqa: ANN401
    return generator.bit_generator if is_a(generator, numpy.random.Generator) else generator


class NumPy(Adapter):
    arrays = (numpy.ndarray, numpy.generic)

    def describe(self, array: numpy.ndarray) -> Shown:
        array = numpy.asarray(array)
        if array.dtype.hasobject:
            return f"tensor object{list(array.shape)}{SAMPLED}"
        if array.ndim == 0 and array.dtype.kind in "biuf" and array.itemsize <= 8:
            number: float = array.item()
            return number
        if array.nbytes <= WHOLE_ARRAY_BYTES or array.ndim == 0:
            return "tensor " + digest(array, [array])
        return f"tensor {digest(array, sample_of(array, array.nbytes))}{SAMPLED}"

    def hash_of(self, array: numpy.ndarray) -> str:
        if array.dtype.hasobject:
            raise TypeError("it holds addresses")
        return digest(array, [numpy.asarray(array)]).rpartition(" ")[2]

    def size_of(self, array: numpy.ndarray) -> int:
        if array.dtype.kind not in "biufc":
            raise TypeError("it may hold strings")
        return int(array.nbytes)

    def perturbed(self, array: numpy.ndarray, change: Callable[[Any, bool], Any]) -> object:
        if array.dtype.kind not in "biuf":
            return array
        if array.dtype.kind == "b":
            return ~array
        with numpy.errstate(all="ignore"):
            return change(array.astype("float64"), array.dtype.kind != "f").astype(array.dtype)

    def copy_into(self, target: Any, source: Any, is_shared: bool) -> bool:  # noqa: ANN401
        both = is_a(target, numpy.ndarray) and is_a(source, numpy.ndarray)
        if not both or not is_shared or target.shape != source.shape:
            return False
        target[...] = source
        return True

    def generators(self) -> tuple[type, ...]:
        module = sys.modules.get("numpy.random")
        return (module.RandomState, module.Generator) if hasattr(module, "Generator") else ()  # type: ignore[union-attr]

    def generator_parts(self) -> tuple[type, ...]:
        return (numpy.random.BitGenerator, numpy.random.SeedSequence) if self.generators() else ()

    def global_generators(self) -> dict[str, object]:
        return {"numpy": numpy.random.mtrand._rand} if self.generators() else {}

    def generator_state(self, generator: Any) -> Any:  # noqa: ANN401
        if is_a(generator, numpy.random.RandomState):
            return numpy.random.RandomState.get_state(generator, legacy=False)
        if is_a(generator, numpy.random.SeedSequence):
            return {
                "state": {"state": (generator.entropy, generator.spawn_key)},
                SPAWNED: getattr(generator, SPAWNED),
            }
        return bits_of(generator).state

    def generator_hash(self, generator: object) -> str:
        state = self.generator_state(generator)
        core = state.get("state")
        if state.get("bit_generator") == "MT19937":
            words = core["key"].tobytes()
        else:
            words = str(core.get("state") if isinstance(core, dict) else "").encode()
        return f"{hash_bytes(words)} {hash_text(repr(exactly(state)))[:8]}"

    def set_generator(self, generator: Any, state: Any) -> None:  # noqa: ANN401
        if is_a(generator, numpy.random.RandomState):
            numpy.random.RandomState.set_state(generator, state)
        elif is_a(generator, numpy.random.SeedSequence):
            generator.spawn(max(state[SPAWNED] - getattr(generator, SPAWNED), 0))
        else:
            bits_of(generator).state = state

    def reseed(self, generator: Any, seed: int) -> None:  # noqa: ANN401
        if is_a(generator, numpy.random.RandomState):
            numpy.random.RandomState.seed(generator, seed)
        elif is_a(generator, numpy.random.SeedSequence):
            generator.spawn(1)
        else:
            bits_of(generator).state = type(bits_of(generator))(seed).state

    def state_in(self, value: object, fields: dict[str, Any]) -> dict[str, Any]:
        """A generator's state does not tell how many streams it has spawned."""
        if not self.generators() or not is_a(value, numpy.random.Generator, numpy.random.BitGenerator):
            return fields
        spawned = getattr(bits_of(value)._seed_seq, SPAWNED, 0)
        return {SPAWNED: spawned} if spawned else {}


ADAPTER = NumPy()
