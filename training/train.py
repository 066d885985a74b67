"""The program that SageMaker's script mode runs."""

import sys
from pathlib import Path

from training import bootstrap

if __name__ == "__main__":
    bootstrap.collect_garbage_rarely()
    # Keras would spend a second importing it, for wrappers that nothing here uses.
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        with bootstrap.packages_for(Path(bootstrap.__file__).with_name("train.py")):
            from training.train_job.main import main

            main()
    except SystemExit as stop:
        # With no failure file, script mode reports only what is printed from an exception's name on.
        sys.exit(f"Exception: {stop.code}" if isinstance(stop.code, str) else stop.code)
