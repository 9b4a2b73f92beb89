import signal

from tests.fleet.harness import Fleet, free_port, needs_mosquitto
from tests.views.browser import needs_browser, open_page
from tests.views.test_report import MARKUP, write_log


@needs_mosquitto
@needs_browser
def test_the_dashboard_follows_a_real_job_and_shows_a_killed_device_as_lost(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with Fleet(tmp_path) as fleet:
        fleet.broker().coordinator("--dashboard", address)
        for name in ("pi-1", "pi-2", "pi-3"):
            fleet.agent(name, write_log(tmp_path / f"{name}.csv"))
        fleet.await_ready(3)
        with open_page(f"http://{address}/") as page, fleet.client() as client:

            def sees(where, words):
                page.locator(where, has_text=words).first.wait_for(timeout=60_000)

            sees("#about", "No job yet")
            job = client.submit(target=MARKUP, model="mlp", hidden=[4], deadline=600)
            sees("#health", "Training, round")
            sees("#about", MARKUP)

            fleet.processes["pi-3"].send_signal(signal.SIGSTOP)
            sees("#holdup.warn", "pi-3")
            fleet.kill("pi-3")
            sees("#devices tr.bad:has-text('pi-3')", "lost")
            sees("#health.warn", "Lost pi-3")
            drawn = page.evaluate("Chart.getChart('convergence').data.datasets[0].data.map(point => point.x)")
            assert drawn[0] == 1
            assert drawn == sorted(set(drawn))

            client.cancel(job)
            client.train(target=MARKUP)
            sees("#classes", "<b>hot</b>")
            assert page.locator("img, b").count() == 0
            page.click(f"#jobs a:text-is('{job}')")
            sees("#health", "Cancelled")
