"""The compiled free run of the vector autoregression."""

from typing import Any

from hdsr_core.runtime.jit import jit

MAX_STATE_VALUE = 1e15
"""A growing state stops here, well within the range of float32."""


@jit(fastmath={"contract"})
def run_rollout(weights: Any, inputs: Any, noise: Any, bounds: Any, final: Any, states: Any) -> None:
    """Fill `states` and advance `final` as `DSRModel.rollout` does without targets."""
    row_count, step_count, latent, lane_count = states.shape
    size = final.shape[1]
    for row in range(row_count):
        for step in range(step_count):
            for i in range(latent):
                for lane in range(lane_count):
                    value = final[row, i, lane] + (noise[row, step, i, lane] if i < noise.shape[2] else 0)
                    final[row, i, lane] = value if abs(value) <= bounds[row] else 0
                    states[row, step, i, lane] = 0
            for i in range(latent):
                for j in range(size):
                    for lane in range(lane_count):
                        states[row, step, i, lane] += weights[row, i, j] * final[row, j, lane]
                for j in range(inputs.shape[2]):
                    for lane in range(lane_count):
                        states[row, step, i, lane] += weights[row, i, size + j] * inputs[row, step, j, lane]
            for j in range(size - 1, latent - 1, -1):
                for lane in range(lane_count):
                    final[row, j, lane] = final[row, j - latent, lane]
            for i in range(latent):
                for lane in range(lane_count):
                    value = min(max(states[row, step, i, lane], -MAX_STATE_VALUE), MAX_STATE_VALUE)
                    states[row, step, i, lane] = final[row, i, lane] = value
