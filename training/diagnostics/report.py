"""Where a job's time went, in a few lines."""

from nestling.core.runs.diagnostics import Diagnostics, TimeSpent

_INPUT_BOUND = 0.25
_UNITS = {
    "cpu_percent": ("CPU", "% of a core"),
    "memory_mb": ("Memory", " MiB"),
    "gpu_percent": ("GPU", "%"),
    "gpu_memory_mb": ("GPU memory", " MiB"),
}


def describe(diagnostics: Diagnostics) -> str:
    lines = [f"The job took {diagnostics.seconds:,.0f} s."]
    if diagnostics.time:
        lines += _time(diagnostics.time)
    for name, usage in diagnostics.resources.items():
        label, unit = _UNITS[name]
        lines.append(f"{label}: {usage.mean:,.0f}{unit} on average, {usage.peak:,.0f} at most.")
    if operations := list(diagnostics.operations.items())[:5]:
        lines.append(
            f"Costliest operations: {', '.join(f'{name} {took:.2f} s' for name, took in operations)}."
        )
    return "\n".join(lines)


def _time(spent: TimeSpent) -> list[str]:
    verdict = (
        "Input is the limit: use File mode, or an instance with more CPU cores."
        if spent.input_share > _INPUT_BOUND
        else "Compute is the limit: use a GPU or more hosts, or unfreeze fewer blocks."
    )
    return [
        f"Steps computed for {spent.compute:,.1f} s and waited {spent.input:,.1f} s for input "
        f"({spent.input_share:.0%}). Validation took {spent.validation:,.1f} s, and checkpoints "
        f"{spent.checkpoints:,.1f} s.",
        verdict,
    ]
