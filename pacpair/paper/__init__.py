"""The task of Zhou, Lei and Kabán's Figure 3, for trying your own ideas against theirs."""

from pacpair.paper._trial import Trial, task, trial

__all__ = ["Trial", "task", "trial"]
