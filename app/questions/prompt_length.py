"""A request's time against the length of its prompt."""

from app.questions.desk import Desk
from app.questions.planner import Planner
from widgets.questions.prompt_length import PromptLengthPage


def open_page(desk: Desk) -> PromptLengthPage:
    page = PromptLengthPage()
    Planner(desk, page)
    return page
