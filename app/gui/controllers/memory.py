"""How much memory some users need, and what to buy."""

from app.gui.controllers.plan import Planner
from app.gui.pages import QuestionPages
from widgets.pages.plan_memory import MemoryPage


def open_page(desk: QuestionPages) -> MemoryPage:
    page = MemoryPage()
    Planner(desk, page)
    return page
