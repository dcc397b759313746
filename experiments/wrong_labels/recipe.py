"""pacpair's methods. Each maps a task and a seed to test embeddings."""

from experiments.wrong_labels.tasks import Method, Task, Vectors

INPUTS = "The inputs"


def inputs(task: Task, seed: int) -> Vectors:
    return task.x_test


# The last is the one whose lead over the best peer the table gives.
METHODS: dict[str, Method] = {INPUTS: inputs}
