import json
import math

import pytest
from click.testing import CliRunner

from fleetfit.common.errors import InputError
from fleetfit.coordinator.planning.cost_command import cost

COVTYPE = "--devices 400 --rows 82 --features 54"


def run(arguments):
    return CliRunner().invoke(cost, arguments.split(), catch_exceptions=False)


def test_the_fitted_settings_give_the_papers_table_v():
    fitted = "--parameters 55 --flops 770 --log-base e --tolerance 1e-7"
    report = json.loads(run(f"{COVTYPE} {fitted} --json").stdout)
    assert round(report["gamma"]) == 7 != report["gamma"]
    assert report["collection_points"] == round(400 / report["gamma"])
    assert report["cost"] < min(report["centralised"]["cost"], report["decentralised"]["cost"])


def test_the_defaults_are_the_papers_text():
    in_place = json.loads(run(f"{COVTYPE} --json").stdout)["decentralised"]
    rounds = (1 + math.sqrt(400 * 82 * 54) / 82) * math.log2(1e5)
    assert in_place["rounds"] == pytest.approx(rounds)
    assert in_place["cost"] == pytest.approx((2 * 54 * 399 + 1e-4 * 54 * 82 * 401) * rounds)


@pytest.mark.parametrize("arguments", [COVTYPE, "--devices 1 --rows 5 --features 1 --mu 0"])
def test_shows_and_draws_the_optimum_beside_both_ends(arguments, tmp_path):
    shown = run(f"{arguments} --plot {tmp_path / 'cost.png'}").stdout
    assert [line.split()[0] for line in shown.splitlines()[-3:]] == ["best", "decentralised", "centralised"]
    assert (tmp_path / "cost.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "bad", ["--devices 0", "--tolerance 1", "--log-base 1", "--log-base x", "--mu -1", "--plot cost.doc"]
)
def test_bad_options_are_named(bad):
    result = run(f"{COVTYPE} {bad}")
    assert result.exit_code == 2
    assert bad.split()[0] in result.stderr


@pytest.mark.parametrize("bad", ["--mu nan", "--flops inf", "--log-base nan"])
def test_numbers_beyond_all_use_are_refused(bad):
    with pytest.raises(InputError, match=bad):
        run(f"{COVTYPE} {bad}")
