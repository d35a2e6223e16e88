"""How much memory some users need, and what to buy."""

from app.questions.desk import Desk
from app.questions.planner import Planner
from widgets.questions.memory import MemoryPage


def open_page(desk: Desk) -> MemoryPage:
    page = MemoryPage()
    Planner(desk, page)
    return page
