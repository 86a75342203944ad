"""Random programs under each transform, against NumPy. fuzz/programs.py runs more of them, with fresh seeds."""

import program_checks
import pytest


@pytest.mark.parametrize("seed", range(12))
def test_vmap_matches_loop(seed):
    program_checks.mapped(seed, 16)


@pytest.mark.parametrize("seed", range(12))
def test_both_modes_match_finite_differences(seed):
    program_checks.differentiated(seed, 16)


@pytest.mark.parametrize("seed", range(24))
def test_compiled_function_is_replayed_on_other_values(seed):
    program_checks.compiled(seed, 14)


@pytest.mark.parametrize("seed", range(2))
def test_scan_matches_loop(seed):
    program_checks.scanned(seed, 12)


@pytest.mark.parametrize("seed", range(2))
def test_saved_graph_runs_on_other_values(seed):
    program_checks.saved(seed, 12)
