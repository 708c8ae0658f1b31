"""Verdicts on simulated ranks, in which users differ, seeds differ, and some users have many targets."""

import numpy as np
import pytest
import scipy.stats

from recbole_cdsr.experiments.report.significance import Sample, difference, holm, lead_p_value


def comparisons(count, seeds, seed_noise, lead=0.0, taste=0.0, heaviest=3):
    """Of two models, each with a number of seeds and their noise. None stands for a model that no seed changes."""
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(150), [heaviest, *random.integers(1, 4, 149)])
    for _ in range(count):
        ease, samples = random.normal(size=150), []
        for runs, noise, skill in zip(seeds, seed_noise, (lead, 0), strict=True):
            level = (
                (ease + taste * random.normal(size=150))[users] + skill + 0.5 * random.normal(size=(runs, len(users)))
            )
            ranks = 1 + np.floor(np.exp(1.5 - level - (noise or 0) * random.normal(size=(runs, 1))))
            samples.append(Sample(1 / ranks, noise is not None))
        yield difference(*samples, users)


def share_called_different(found):
    found = list(found)
    assert all((one.p_value < 0.05) == (abs(one.mean) > one.margin) for one in found)
    return np.mean([one.p_value < 0.05 for one in found])


@pytest.mark.parametrize(
    ("seeds", "seed_noise", "others"),
    [
        ((2, 2), (0, 0), {}),
        ((2, 2), (0.15, 0.15), {}),
        ((3, 3), (0.15, 0.15), {}),
        ((5, 2), (0.15, 0.15), {"taste": 0.5}),
        ((2, 1), (0.15, None), {}),
        ((5, 5), (0, 0), {"taste": 1}),
        ((5, 5), (0, 0), {"taste": 1, "heaviest": 300}),
    ],
)
def test_equal_models_are_called_different_about_1_time_in_20_at_most(seeds, seed_noise, others):
    assert share_called_different(comparisons(600, seeds, seed_noise, **others)) < 0.07


@pytest.mark.parametrize(("seeds", "seed_noise"), [((3, 3), (0.05, 0.05)), ((5, 1), (0.05, None))])
def test_a_real_lead_is_found(seeds, seed_noise):
    assert share_called_different(comparisons(200, seeds, seed_noise, lead=0.3, taste=0.2)) > 0.9


def test_without_seeds_it_is_the_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 1, 40))
    plain = scipy.stats.ttest_rel(first[0], second[0])
    found = difference(Sample(first, False), Sample(second, False), np.arange(40))
    assert (found.p_value, found.mean + found.margin) == pytest.approx((plain.pvalue, plain.confidence_interval().high))


def test_without_differences_between_users_it_is_welchs_test():
    first, second = np.array([0.1, 0.2, 0.4]), np.array([0.5, 0.55])
    found = difference(*(Sample(np.tile(means[:, None], 9)) for means in (first, second)), np.arange(9))
    assert found.p_value == pytest.approx(scipy.stats.ttest_ind(first, second, equal_var=False).pvalue)


def test_equal_runs_do_not_differ_and_one_user_is_no_sample():
    values = np.random.default_rng(0).random((1, 500))
    assert difference(Sample(values.repeat(3, 0)), Sample(values, False), np.arange(500)).p_value == 1
    assert np.isnan(difference(Sample(values, False), Sample(values / 2, False), np.full(500, 7)).p_value)


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9])), [0.09, np.nan, 0.04, 0.09, 0.9])


def leads(count, skills, seed_noise):
    """Three seeds of each model, of which the first is ours, and the users."""
    random, users = np.random.default_rng(0), np.arange(150)
    for _ in range(count):
        ease, samples = random.normal(size=150), []
        for skill, noise in zip(skills, seed_noise, strict=True):
            level = ease + skill + 0.3 * random.normal(size=(3, 150)) + noise * random.normal(size=(3, 1))
            samples.append(Sample(1 / (1 + np.floor(np.exp(1.5 - level)))))
        yield samples[0], samples[1:], users


def share_starred(found):
    return np.mean([lead_p_value(*one) < 0.05 for one in found])


@pytest.mark.parametrize("skills", [(0, 0), (0, 0, 0, 0, 0), (0, 0, -1, -1)])
def test_ours_gets_a_false_star_under_1_time_in_30(skills):
    assert share_starred(leads(300, skills, [0.05] * len(skills))) < 1 / 30


def test_an_equal_model_that_came_out_low_by_chance_still_bars_the_star():
    found = list(leads(300, (0, 0, -0.15), (0.01, 0.5, 0.01)))
    against_the_runner_up = [
        (ours, [max(others, key=lambda other: other.values.mean())], users) for ours, others, users in found
    ]
    assert share_starred(against_the_runner_up) > 0.2 and share_starred(found) < 0.07


def test_a_clear_lead_over_four_rows_is_starred_and_a_clear_loss_is_not():
    assert share_starred(leads(60, (0.3, 0, -0.1, -0.2, -1), [0.05] * 5)) > 0.9
    assert share_starred(leads(20, (0, 0.5, -1), [0.05] * 3)) == 0
