"""Whether two variants differ by more than the choice of users and of seeds explains."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.stats import t as student

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Sample:
    """One variant's value of a metric, as [seeds, targets]."""

    values: np.ndarray
    depends_on_seed: bool = True


@dataclass(frozen=True)
class Difference:
    """A difference of means over seeds and targets. The rest is NaN where there are too few seeds or users to tell."""

    mean: float
    margin: float = np.nan  # half the confidence interval
    p_value: float = np.nan


@dataclass(frozen=True)
class _Variance:
    value: float
    freedom: float


def _total(parts: list[_Variance]) -> _Variance:
    """A sum of estimates, with Satterthwaite's degrees of freedom."""
    value = sum(part.value for part in parts)
    return _Variance(value, 1 / sum((part.value / value) ** 2 / part.freedom for part in parts))


def _over_users(gains: np.ndarray, users: np.ndarray) -> _Variance:
    """Of a mean over targets, with each user's as one cluster. With equal numbers it is that of the paired t-test.

    A user with a large share of the targets pulls the mean towards their own, and leaves fewer users that count.
    """
    shares = np.bincount(users) / len(users)
    residuals = np.bincount(users, gains - gains.mean()) / len(users)
    return _Variance(float((residuals**2 / (1 - shares)).sum()), max(1 / (shares**2).sum() - 1, 1))


def _over_seeds(values: np.ndarray) -> _Variance:
    means = values.mean(1)
    return _Variance(float((means - means[0]).var(ddof=1)) / len(means), len(means) - 1)


def difference(first: Sample, second: Sample, users: np.ndarray) -> Difference:
    """Users are paired, since both variants rank the same targets. Seeds are not: a number means nothing across models.

    The test is Clark's min F′ for crossed random effects: the variances over users and over seeds add up. A few seeds
    often agree by chance, which would let the users' many degrees of freedom stand for all. So the difference must
    also pass Welch's test over the seeds alone.
    """
    # Rounded, so that means over different numbers of equal runs are equal.
    gains = (first.values.mean(0) - second.values.mean(0)).round(14)
    mean, seeded = float(gains.mean()), [sample.values for sample in (first, second) if sample.depends_on_seed]
    if np.ptp(users) == 0 or any(len(values) < 2 for values in seeded):
        return Difference(mean)
    seeds = [_over_seeds(values) for values in seeded]
    tests = [
        _total(parts) for parts in ([_over_users(gains, users), *seeds], seeds) if any(part.value for part in parts)
    ]
    margins = [student.isf(SIGNIFICANCE / 2, test.freedom) * test.value**0.5 for test in tests]
    p_values = [2 * student.sf(abs(mean) / test.value**0.5, test.freedom) for test in tests]
    return Difference(mean, float(max(margins, default=0)), float(max(p_values, default=mean == 0)))


def lead_p_value(ours: Sample, others: Iterable[Sample], users: np.ndarray) -> float:
    """Against the claim that ours is better than all the others. It is NaN if any of them cannot be tested.

    The best other variant is known only from the same data. One that is as good as ours may have come out lower by
    chance, and a test against the runner-up alone would then call ours the best. So ours must pass the test against
    each. This is an intersection-union test, which needs no correction for their number.
    """
    found = [difference(ours, other, users) for other in others]
    p_value = float(np.max([each.p_value for each in found]))
    is_behind = any(each.mean <= 0 for each in found)
    return 1.0 if is_behind and not np.isnan(p_value) else p_value


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjusted for their number. NaN stands for a test that was not made."""
    order, adjusted = np.argsort(p_values)[: np.isfinite(p_values).sum()], np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
