"""A request's time against the length of its prompt."""

from app.gui.controllers.plan import Planner
from app.gui.pages import QuestionPages
from widgets.pages.plan_prompt_length import PromptLengthPage


def open_page(desk: QuestionPages) -> PromptLengthPage:
    page = PromptLengthPage()
    Planner(desk, page)
    return page
