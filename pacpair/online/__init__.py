"""Online pairwise learning: items arrive one at a time, and each is paired with the past."""

from pacpair.online._buffers import FIFO, FullHistory, Reservoir, RSx
from pacpair.online._leader import Leader
from pacpair.online._learner import Learner, Round, State
from pacpair.online._schedules import InverseSqrt, InverseTime

__all__ = [
    "FIFO",
    "FullHistory",
    "InverseSqrt",
    "InverseTime",
    "Leader",
    "Learner",
    "RSx",
    "Reservoir",
    "Round",
    "State",
]
