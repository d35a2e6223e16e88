import json
import threading

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication

from tests.support.scenes import OFFSCREEN, click
from tests.support.windows import RUN_MS, answer, choose_file, turn_to
from tests.tuner.features.probe.servers import Faulty
from tests.tuner.features.probe.triton_server import Model, SmallTriton, one_by_one

pytestmark = [OFFSCREEN, pytest.mark.usefixtures("imagined_pc")]


@pytest.mark.slow
def test_the_page_says_what_it_will_send_and_then_shows_the_verdict(qtbot, open_window):
    page = turn_to(open_window(), "Batching")
    click(page.bar.start_button)
    assert "No server is named" in page.bar.error.text()
    with Faulty(slots=1, models=("<b>bold</b>",)) as server:
        qtbot.keyClicks(page.numbers["max_requests"], "10")
        qtbot.keyClicks(page.url, f"me:hunter2@{server.url}")
        assert page.plan.text().startswith(f"At most 10 requests go to http://{server.url}/v1")
        assert not server.seen and not page.bar.error.isVisible()
        qtbot.keyClick(page.url, Qt.Key.Key_Return)
        qtbot.waitUntil(page.bar.start_button.isEnabled, timeout=RUN_MS)
    assert page.headline.text().startswith("Serial") and page.headline.isVisible()
    timings = page.table.model()
    assert [timings.index(row, 1).data() for row in range(timings.rowCount())] == ["1", "4"]
    assert all(panel.plot.view.getPlotItem().items for panel in page.panels)


@pytest.mark.slow
def test_triton_gets_the_chosen_sample_and_the_page_offers_the_change_to_copy(qtbot, open_window, tmp_path):
    sample = tmp_path / "sample.json"
    sample.write_text(json.dumps({"inputs": [{"name": "x", "data": [1, 2, 3, 4]}]}))
    window = open_window()
    page = turn_to(window, "Batching")
    click(page.browse_button)
    choose_file(window, sample)
    with SmallTriton(m=Model({}, one_by_one)) as server:
        qtbot.keyClicks(page.numbers["users"], "2")
        qtbot.keyClicks(page.url, server.url)
        click(page.bar.start_button)
        qtbot.waitUntil(page.bar.start_button.isEnabled, timeout=RUN_MS)
    assert server.bodies[-1]["inputs"][0]["data"] == [1, 2, 3, 4] * server.bodies[-1]["inputs"][0]["shape"][0]
    assert page.headline.text() == "Serial: dynamic_batching is not set."
    timings = page.table.model()
    assert [timings.index(row, 8).data() for row in range(timings.rowCount())] == ["1", "2", "2 × 1"]
    assert all(panel.isVisible() and panel.plot.view.getPlotItem().items for panel in page.triton_panels)
    assert not any(panel.isVisible() for panel in page.panels)
    click(page.copy_button)
    assert "dynamic_batching {\n" in QGuiApplication.clipboard().text()


@pytest.mark.slow
def test_stop_and_closing_the_window_both_end_a_probe_that_hangs(qtbot, open_window):
    window = open_window()
    page, released = turn_to(window, "Batching"), threading.Event()
    with Faulty(lambda _: released.wait(120)) as server:
        qtbot.keyClicks(page.url, server.url)
        click(page.bar.start_button)
        qtbot.waitUntil(lambda: len(server.seen) == 1, timeout=RUN_MS)
        click(page.bar.stop_button)
        qtbot.waitUntil(page.bar.start_button.isEnabled, timeout=RUN_MS)
        assert page.bar.error.text() == "The probe was stopped."
        click(page.bar.start_button)
        qtbot.waitUntil(lambda: len(server.seen) == 2, timeout=RUN_MS)
        window.close()
        answer(window, "Stop and close")
        released.set()
    assert len(server.seen) == 2
