import pytest

from tests.support.scenes import OFFSCREEN, click, make_setup, visible_text
from tuner.core.knobs import KNOBS
from tuner.core.options import Options
from tuner.records.setup import Survey
from widgets.pages.setup import SetupPage

pytestmark = OFFSCREEN


@pytest.fixture
def page(qtbot, sample):
    page, setup = SetupPage(), make_setup(sample)
    qtbot.addWidget(page)
    page.show()
    page.show_model(setup.model, is_sample=True)
    page.show_survey(Survey(setup.machine, setup.engine, ("No llama-server was found.",)))
    return page


def test_the_model_the_machine_and_its_warnings_are_shown(qtbot, page):
    text = visible_text(page)
    for words in ("The sample has random weights", "Architecture", "RTX 3060", "8 cores", "No llama-server was found."):
        assert words in text
    with qtbot.waitSignal(page.server_browse_requested):
        click(page.offer.choose_button)


def test_tuning_waits_until_warnings_can_be_seen(page):
    page.show_surveying()
    assert not page.tune_button.isEnabled()


def test_what_is_typed_becomes_the_options(qtbot, page, sample):
    form = page.form
    assert not form.budget.isVisible()
    click(form.engine_fold.toggle)
    for field, text in {form.ctx: "2,048", form.users: "2", form.prompt_tokens: "256", form.vram_reserve: "0"}.items():
        qtbot.keyClicks(field, text)
    form.preset.setCurrentText("Coding agent")
    assert "2,048 tokens of context for each of 2 users; request: 256 tokens in" in visible_text(page)
    with qtbot.waitSignal(page.tune_requested) as request:
        click(page.tune_button)
    assert request.args == [
        Options(model=str(sample), preset="agent", ctx=2048, users=2, prompt_tokens=256, vram_reserve=0)
    ]


def test_the_goal_floors_and_ranges_unfold_and_every_knob_is_explained(qtbot, page):
    form = page.form
    click(form.goal_fold.toggle)
    click(form.knobs_fold.toggle)
    assert all(knob.explanation in visible_text(page) for knob in KNOBS.values())
    form.goal.setCurrentText("The fastest generation")
    form.quantise.setChecked(True)
    low, high = form.knobs.ends["ubatch"]
    for field, text in {form.min_tg: "7.5", high: "2048", form.knobs.ends["threads"][0]: "6"}.items():
        qtbot.keyClicks(field, text)
    click(page.tune_button)
    assert page.error.text().startswith("Micro-batch has a highest value but no lowest.")
    qtbot.keyClicks(low, "512")
    with qtbot.waitSignal(page.tune_requested) as request:
        click(page.tune_button)
    (asked,) = request.args
    assert (asked.goal, asked.min_tg, asked.allow_cache_quantisation) == ("tg", 7.5, True)
    assert asked.ranges == {"ubatch": (512, 2048), "threads": (6, 6)}


@pytest.mark.parametrize("text", ["8k", "1,5", "2.5", "9" * 5000])
def test_text_that_is_no_number_gets_one_line_and_stays(qtbot, page, text):
    page.form.ctx.setText(text)
    with qtbot.assertNotEmitted(page.tune_requested):
        click(page.tune_button)
    assert page.error.isVisible()
    assert page.error.text().startswith("The context cannot be")
    assert page.form.ctx.text() == text
