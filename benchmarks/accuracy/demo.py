"""The gain of each rule on the demo's simulated session, over 20 seeds."""

import numpy as np

import outlierbox as ob
from benchmarks.support.tables import format_mean_with_error, print_heading, print_row
from outlierbox.bci.simulation import simulate_headband_features

SEEDS = range(20)
RULES = ["quantile", "auto", "repair", "cv"]


def main():
    comparisons = [
        ob.compare(session.values, session.labels, groups=session.groups, rules=RULES)
        for session in map(simulate_headband_features, SEEDS)
    ]
    columns = "Kept", "Balanced accuracy", "Gain ± standard error", "Minimum gain", "Recommended"
    print_heading("The demo's simulated session", "Rule", *columns)
    for rule in "none", *RULES:
        results = [comparison[rule] for comparison in comparisons]
        gains = [100 * result.gain for result in results]
        recommended_count = sum(comparison.recommended == rule for comparison in comparisons)
        print_row(
            rule,
            f"{np.mean([result.kept for result in results]):.0%}",
            f"{np.mean([result.balanced_accuracy for result in results]):.1%}",
            format_mean_with_error(gains),
            f"{min(gains):+.1f}",
            f"{recommended_count} of {len(comparisons)}",
        )


if __name__ == "__main__":
    main()
