"""Which rows an epoch learns from."""

from dataclasses import dataclass

ROWS_A_TASK = 250_000  # in an epoch; from fewer, a task learns too little by itself


@dataclass(frozen=True)
class Sample:
    """One of several equal parts of the training rows. Successive epochs take the parts in turn.

    Few long tasks learn more than many short ones. So the tasks form groups, of which one learns in each epoch,
    from one slice of its rows.
    """

    groups: int
    slices: int
    epoch: int

    @classmethod
    def of(cls, share: float, rows: float, tasks: int, epoch: int) -> "Sample":
        """Return a sample of at least about this share of the rows."""
        parts = round(1 / share)
        learners = max(int(share * rows / ROWS_A_TASK), 2)
        groups = max(min(tasks // learners, parts), 1)
        return cls(groups, parts // groups, epoch)

    @property
    def share(self) -> float:
        return 1 / (self.groups * self.slices)

    def range_of(self, task: int) -> tuple[float, float]:
        """Return the shares of a task's sessions between which it learns."""
        if task % self.groups != self.epoch % self.groups:
            return 0.0, 0.0
        first = self.epoch // self.groups % self.slices
        return first / self.slices, (first + 1) / self.slices
