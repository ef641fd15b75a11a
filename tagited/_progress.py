"""Progress on standard error."""

import threading

from tqdm import tqdm


class Progress(tqdm):
    """A tqdm bar that starts no thread and takes no lock between processes."""

    monitor_interval = 0
    _lock = threading.RLock()

    def __init__(self, title: str, total: float | None, enabled: bool, unit: str = "it") -> None:
        scaled = unit != "it"  # millions of rows read better as 3.4M
        super().__init__(desc=title, total=total, disable=not enabled, unit=unit, unit_scale=scaled)

    def advance(self, amount: float = 1, note: str = "") -> None:
        self.set_postfix_str(note, refresh=False)
        self.update(amount)
