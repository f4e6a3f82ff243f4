"""The least time that a pass can take under a limit, phase by phase.

Each phase takes its time without a limit or, if that is longer, the time that the bus needs for the bytes
that any schedule must move in it. Activations can be recomputed, so none count among those. A pass that
steps each weight early makes one phase of two, and can thus come below their floor."""

from dataclasses import dataclass

from bus import Bus


@dataclass(frozen=True)
class Phase:
    milliseconds: float
    read: float  # bytes that it needs from before
    written: float  # and that it leaves for later

    def floor(self, limit: float, bus: Bus) -> float:
        up, down = max(self.read - limit, 0), max(self.written - limit, 0)
        return max(self.milliseconds, 1e3 * max(up / bus.up, down / bus.down, (up + down) / bus.both))


def adamw_phases(forward: float, backward: float, optimizer: float, weights: float) -> list[Phase]:
    """From their milliseconds. The gradients, and each of the two moments, are as large as the weights."""
    return [
        Phase(forward, weights, 0),
        Phase(backward, weights, weights),
        Phase(optimizer, 4 * weights, 3 * weights),
    ]


def training_phases(step: float, forward: float, parameters: int, bus: Bus) -> list[Phase]:
    """From the milliseconds of a whole step and of a pass of scoring. AdamW reads four f32 for each weight
    and writes three, at best as fast as a copy within the GPU."""
    weights = 4 * parameters
    optimizer = 1e3 * 7 * weights / bus.within
    return adamw_phases(forward, step - forward - optimizer, optimizer, weights)


def floor_of(phases: list[Phase], limit: float, bus: Bus) -> float:
    return sum(phase.floor(limit, bus) for phase in phases)
