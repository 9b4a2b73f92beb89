import sys

import pytest
from click.testing import CliRunner

from fleetfit.common.errors import InputError
from fleetfit.common.public import History
from fleetfit.simulation.simulate_command import simulate
from fleetfit.views.page import report
from tests.views.browser import needs_browser, open_page
from tests.views.documents import plan, result, round_of, state

MARKUP = "</script><img src=x onerror=alert(1)><!--$view"


def write_log(path, target=MARKUP, label="<b>hot</b>", rows=600):
    lines = [
        f"{row * 7 % 13},{row * 5 % 11},{label if row * 7 % 13 + row % 5 > 8 else 'ok'}"
        for row in range(rows)
    ]
    path.write_text("\n".join([f"x,y,{target}", *lines]) + "\n")
    return path


def run_simulate(folder, *options):
    words = [
        write_log(folder / "log.csv"),
        "--devices",
        4,
        "--target",
        MARKUP,
        "--out",
        folder / "model.json",
    ]
    return CliRunner().invoke(simulate, [*map(str, words), *map(str, options)])


@needs_browser
def test_a_report_opens_offline_and_shows_markup_as_text(tmp_path):
    done = run_simulate(tmp_path, "--report", tmp_path / "my report.html")
    assert done.exit_code == 0, done.output
    with open_page(done.stdout.split()[-1]) as page:
        assert page.inner_text("#health strong") == "Converged"
        assert MARKUP in page.inner_text("#about")
        assert "<b>hot</b>" in page.inner_text("#classes")
        assert "simulated" in page.inner_text("#remark")
        assert page.locator("img, b").count() == 0
        assert page.locator("#rows tbody tr").count() == 4
        assert page.evaluate("Chart.getChart('convergence').data.datasets[0].data.length") >= 1
        page.fill("#round", "1")
        assert page.inner_text("#round-label") == "Round 1"


def test_a_long_job_on_many_devices_gives_a_small_report_that_ends_with_its_last_round():
    times = {f"pi-{number}": (number, 1) for number in range(60)}
    rounds = [round_of(number, **times) for number in range(1, 2002)]
    html = report(History(state=state("done", result=result()), plan=plan(), rounds=rounds))
    assert len(html) < 2_500_000
    assert b'"round":2001' in html


def test_what_would_spoil_the_report_is_refused_before_the_job(tmp_path, monkeypatch):
    clash = run_simulate(tmp_path, "--report", tmp_path / "model.json")
    monkeypatch.setitem(sys.modules, "chartkick", None)
    lacking = run_simulate(tmp_path, "--report", tmp_path / "report.html")
    for done, words in ((clash, "overwrite"), (lacking, "chartkick")):
        with pytest.raises(InputError, match=words):
            raise done.exception
    assert not (tmp_path / "model.json").exists()
