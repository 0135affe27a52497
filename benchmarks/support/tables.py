"""Markdown tables of results."""

import numpy as np


def print_heading(title, *column_names):
    print(f"\n### {title}\n")
    print_row(*column_names)
    print("|---" * len(column_names) + "|", flush=True)


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_timing_heading(title):
    print_heading(title, "Work", "outlierbox", "Peer", "Peer's time", "Ratio")


def print_timing_row(description, seconds, peer_name, peer_seconds):
    """Print one comparison. A ratio above 1 means that outlierbox is faster than the peer."""
    ratio = f"{peer_seconds / seconds:.3g}×"
    print_row(
        description, format_duration(seconds), peer_name, format_duration(peer_seconds), ratio
    )


def format_duration(seconds):
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def format_percent(fraction):
    return f"{100 * fraction:.1f}"


def format_shape(shape):
    return "×".join(f"{length:,}" for length in shape)


def format_mean_with_error(values, sign="+"):
    """Format the mean of `values` ± its standard error."""
    standard_error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):{sign}.1f} ± {standard_error:.1f}"
