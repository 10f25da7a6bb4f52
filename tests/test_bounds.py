"""Each statement against reference values, and its hypotheses."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bellflow
from bellflow.cli import main
from bellflow.theory.catalogue import STATEMENTS
from bellflow.theory.tabular import TabularSystem, measure_errors

REFERENCE = json.loads(Path(__file__).with_name("reference_values.json").read_text())
FORMULAS = [entry for entry in REFERENCE if not entry["name"].startswith("tabular")]


def flags(inputs):
    words = []
    for name, value in inputs.items():
        if value is not False:
            words += [f"--{name.lower().replace('_', '-')}", *map(str, np.ravel(value))]
    return words


@pytest.mark.parametrize("entry", FORMULAS, ids=lambda entry: entry["name"])
def test_statements_match_the_reference(entry, capsys):
    status = main(["bound", entry["name"], *flags(entry["inputs"]), "--json"])
    output = capsys.readouterr()
    if entry["value"] is None:
        assert status == 2 and "hypothesis" in output.err
    else:
        assert json.loads(output.out)["value"] == pytest.approx(entry["value"], rel=1e-9)
        assert bellflow.bound(entry["name"], **entry["inputs"]) == pytest.approx(entry["value"], rel=1e-9)


def test_every_statement_has_a_reference():
    assert {entry["name"] for entry in FORMULAS} == set(STATEMENTS)


@pytest.mark.parametrize("entry", [entry for entry in REFERENCE if entry not in FORMULAS])
def test_tabular_systems_match_the_reference(entry):
    given, expected = {name: np.array(value) for name, value in entry["inputs"].items()}, entry["value"]
    real, model = (TabularSystem(given[name], given["r"], given["rho0"]) for name in ("T", "T_hat"))
    gamma, beta = given["gamma"], given["beta"]
    for name, value in vars(measure_errors(real, model, given["pi_D"], given["pi"], gamma, beta)).items():
        assert value == pytest.approx(expected[name], abs=1e-10), name
    rho = real.occupancy(given["pi_D"], gamma)
    assert rho == pytest.approx(expected["occ_real_behaviour"])
    assert model.occupancy(given["pi"], beta, rho) == pytest.approx(expected["occ_branch_model_target"])
    assert model.expected_return(given["pi"], gamma) == pytest.approx(expected["R_model_target"])
    assert model.branched_return(given["pi"], rho, gamma, beta) == pytest.approx(expected["R_branch_model_target"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("theorem2 --gamma 1 --span 1 --eps-m 0.1", "gamma < 1"),
        ("theorem2 --gamma 0.9 --span -1 --eps-m 0.1", "span >= 0"),
        ("theorem2 --gamma 0.9 --span 1 --eps-m 2", "eps_m <= 1"),
        ("theorem2 --gamma nan --span 1 --eps-m 0.1", "finite"),
        ("theorem2 --gamma 0.9 --span 1", "needs eps_m"),
        ("theorem2 --gamma 0.9 --span 1 --eps-m 0.1 --eta 1", "does not use eta"),
        ("theorm2 --gamma 0.9", "Did you mean 'theorem2'"),
        ("lemma1 --residual 1 --modulus 1", "modulus < 1"),
        ("lemma3_exact --gamma 0.9 --beta 0.9", "beta < gamma"),
        ("theorem4_sqrt --gamma 0.9 --span 1 --l-r 1 --lam 1 --eps-l2 0.1 --l-s 1.2", "l_s <= 2"),
        ("betting_interval --x 1 11 --lo 0 --hi 10", "every value lies"),
        ("t_interval --x 1", "at least two"),
    ],
)
def test_a_failed_hypothesis_is_an_error(arguments, message, capsys):
    assert main(["bound", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_corollary6_checks_its_hypothesis_at_beta():
    inputs = {
        "gamma": 0.9,
        "beta": 0.5,
        "span": 1,
        "eps_pi": 0,
        "eps_pi_model": 0,
        "l_r": 1,
        "lam": 1,
        "eps_l2": 0.1,
    }
    assert bellflow.bound("corollary6", l_s=1.5, **inputs) == bellflow.bound("corollary6", **inputs)
    with pytest.raises(bellflow.HypothesisError):
        bellflow.bound("corollary6", l_s=1.51, **inputs)


@pytest.mark.parametrize("seed", range(10))
def test_the_capped_sums_equal_their_definitions(seed):
    gamma, span, k, eta, lam, x = np.random.default_rng(seed).uniform(0, [0.9, 3, 3, 2, 1, 0.3])
    powers, weights = eta ** np.arange(400), gamma ** np.arange(400)
    found = bellflow.bound("omega_gaussian", gamma=gamma, span=span, k=k, eta=eta, x=x)
    assert found == pytest.approx(weights @ np.minimum(span, k * powers * x))
    found = bellflow.bound("omega_tv_policy", gamma=gamma, span=span, l_r=k, lam=lam, l_s=eta, x=x)
    assert found == pytest.approx(weights @ np.minimum(span, (k * powers + span * lam * powers.cumsum()) * x))
    assert bellflow.bound("omega_gaussian", gamma=0.999, span=span, k=k, eta=1e6, x=0) == 0


def test_the_theory_needs_no_jax():
    code = (
        "import sys, bellflow, bellflow.theory.demonstrations, bellflow.theory.environments;"
        "bellflow.bound('lemma1', residual=1, modulus=0); print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
