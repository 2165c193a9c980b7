"""Train on data with a planted shortcut, run a batch, and find the shortcut at the top."""

import pytest

from benchmarks.planted_shortcut import SHORTCUT, explained, trained


@pytest.mark.parametrize("flawed", [True, False], ids=["planted", "control"])
def test_the_shortcut_is_confirmed_only_where_it_was_planted(flawed, tmp_path):
    found = explained(trained(flawed=flawed), tmp_path, count=100, check=False).findings

    confirmed = [finding.pattern for finding in found.confirmed]
    assert not found.reason and not found.left_out
    assert confirmed[0] == SHORTCUT if flawed else SHORTCUT not in confirmed
