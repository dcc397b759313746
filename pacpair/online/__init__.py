"""Online pairwise learning: items arrive one at a time, and each is paired with the past."""

from pacpair.online._buffers import FIFO, FullHistory, Reservoir, RSx
from pacpair.online._leader import Leader
from pacpair.online._learner import Learner, State
from pacpair.online._regret import Regret, regret, regret_bound
from pacpair.online._schedules import InverseSqrt, InverseTime

__all__ = [
    "FIFO",
    "FullHistory",
    "InverseSqrt",
    "InverseTime",
    "Leader",
    "Learner",
    "RSx",
    "Regret",
    "Reservoir",
    "State",
    "regret",
    "regret_bound",
]
