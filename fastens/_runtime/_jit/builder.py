"""Less IR to print, parse and simplify: Numba packs every array and tuple into a struct, only to unpack it again."""

from typing import Any

from llvmlite import ir


class FoldingBuilder(ir.IRBuilder):
    def extract_value(self, agg: Any, idx: Any, name: str = "") -> Any:
        """The member itself, if this function put it there."""
        path = list(idx) if isinstance(idx, tuple | list) else [idx]
        while path and isinstance(agg, ir.InsertValue):
            place = list(agg.indices)
            if place == path[: len(place)]:
                agg, path = agg.value, path[len(place) :]
            elif path == place[: len(path)]:  # only a part of the member was put there
                break
            else:
                agg = agg.aggregate
        return super().extract_value(agg, path, name) if path else agg


def drop_unused_members(function: Any) -> None:
    """Remove the packing and unpacking whose result nothing uses."""
    kinds = (ir.InsertValue, ir.ExtractValue)
    waiting = [each for block in function.blocks for each in block.instructions if type(each) not in kinds]
    used = set(map(id, waiting))
    while waiting:
        user = waiting.pop()
        for operand in [value for value, _ in user.incomings] if type(user) is ir.PhiInstr else user.operands:
            if type(operand) in kinds and id(operand) not in used:
                used.add(id(operand))
                waiting.append(operand)
    for block in function.blocks:
        block.instructions[:] = [each for each in block.instructions if id(each) in used]
