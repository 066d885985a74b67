"""The program that SageMaker's script mode runs."""

import sys

from training.bootstrap import collect_garbage_rarely

if __name__ == "__main__":
    collect_garbage_rarely()
    # Keras would spend a second importing it, for wrappers that nothing here uses.
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    from training.fit.main import main

    main()
