"""The program that SageMaker's script mode runs."""

from training.bootstrap import collect_garbage_rarely

if __name__ == "__main__":
    collect_garbage_rarely()
    from training.fit.main import main

    main()
