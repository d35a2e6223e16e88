import pytest

from tests.support.scenes import OFFSCREEN, click, visible_text
from tuner import InputError
from widgets.pages.setup_form import OptionsForm

pytestmark = OFFSCREEN


@pytest.fixture
def form(qtbot):
    form = OptionsForm()
    qtbot.addWidget(form)
    form.show()
    click(form.command_fold.toggle)
    return form


def test_a_pasted_command_fills_in_the_options(qtbot, form):
    with qtbot.waitSignal(form.model_named) as named:
        qtbot.keyClicks(form.command.text, "llama-server -m a.gguf -c 8192 -np 2 -a '<b>x' --api-key hunter2")
    options = form.options("a.gguf")
    assert (named.args[0].model, options.context(0), options.users) == ("a.gguf", 4096, 2)
    qtbot.waitUntil(lambda: "a.gguf" in visible_text(form.command.facts))
    shown = visible_text(form.command.facts) + visible_text(form.command.remarks)
    assert "each slot holds 4,096" in shown and "<b>x" in shown and "hunter2" not in shown + repr(options)
    qtbot.keyClicks(form.ctx, "512")
    assert form.options("a.gguf").context(0) == 512


def test_text_that_is_no_command_holds_tuning_back_until_it_is_cleared(form):
    form.command.text.setPlainText("make it faster")
    with pytest.raises(InputError, match="No llama-server command"):
        form.options("a.gguf")
    form.command.text.clear()
    assert form.options("a.gguf").command is None
