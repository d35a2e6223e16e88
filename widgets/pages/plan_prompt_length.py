"""Would a shorter prompt make a request quicker?"""

from dataclasses import replace

from tuner.core.options import Options
from tuner.core.units import figure_text, rough_seconds_text
from tuner.features.plan.records import Part, Plan, RequestTimes, TimedRequest
from tuner.features.plan.what_if import WhatIf
from widgets.common.estimates import predicted_text
from widgets.common.fields import NumberField
from widgets.common.layout import Card, Messages, Paragraph, plain_tip
from widgets.common.theme import current_theme
from widgets.pages.plan import PlanPage, narrow_form
from widgets.plots.areas import add_stack
from widgets.plots.marks import BLUE, GREEN, HOLLOW, MEASURED, ORANGE, Legend, Mark
from widgets.plots.plot import Plot, Spot

_PARTS: dict[Part, Mark] = {
    "overhead": Mark("Overhead", "s", 11, GREEN),
    "prompt": Mark("Prompt", "s", 11, BLUE),
    "generation": Mark("Generation", "s", 11, ORANGE),
}
_ASKED = Mark("Your request, with its range", "o", 12, "text", HOLLOW)
_READ = replace(MEASURED, name="Prompt read, measured", size=8)


class PromptLengthPage(PlanPage):
    def __init__(self) -> None:
        super().__init__()
        self.prompt_tokens = NumberField("The prompt", "", "New tokens to read.")
        self.gen_tokens = NumberField("The reply", "", "Tokens to generate, with any thinking.")
        self.cached_tokens = NumberField("The cached part", "0", "Tokens already in the cache.")
        request = {"Prompt, tokens": self.prompt_tokens, "Reply, tokens": self.gen_tokens}
        rest = {"Already cached": self.cached_tokens, "Users at once": self.users, "Context each": self.ctx}
        form = narrow_form("Your request", {"Use": self.preset, **request, **rest})

        self._verdict, self._basis, self._levers = Paragraph(role="info"), Paragraph(role="small"), Messages()
        self.plot, self._legend = Plot(self._draw), Legend()
        self.plot.setAccessibleName("Predicted request time against prompt length")
        self.plot.setMinimumHeight(220)
        self._helps = Card("What would help, predicted", self._levers)
        self._warnings = Messages()
        self.arrange(
            [form], [self._verdict, self._warnings, Card("", self.plot, self._legend, self._basis), self._helps]
        )

    def question(self, model: str) -> tuple[Options, WhatIf]:
        options, what_if = super().question(model)
        prompt, gen, cached = (field.number() for field in (self.prompt_tokens, self.gen_tokens, self.cached_tokens))
        return replace(options, prompt_tokens=prompt, gen_tokens=gen, cached_tokens=cached), what_if

    def show_plan(self, plan: Plan) -> None:
        if not (times := plan.request_times):
            self.show_absence(plan.speed_text)
            return
        super().show_plan(plan)
        self.prompt_tokens.setPlaceholderText(f"{times.request.prompt:,}")
        self.gen_tokens.setPlaceholderText(f"{times.request.gen:,}")
        self.ctx.setPlaceholderText(f"{times.ctx:,}")
        self._verdict.set_message(times.verdict)
        self._warnings.show_messages([] if plan.fits or times.tuned_in else [(plan.verdict, "warning")])
        command = f"the command of session {times.tuned_in}" if times.tuned_in else "an untuned command"
        self._basis.set_message(f"The areas are predicted, for {command}. {times.basis}")
        self._levers.show_messages(
            (f"{lever.text}: about {rough_seconds_text(lever.seconds)}.", "") for lever in times.levers
        )
        self._helps.setVisible(bool(times.levers))
        self._legend.show_marks([*_PARTS.values(), _ASKED, *[_READ] * bool(times.measured)])
        self.plot.redraw()

    def _draw(self) -> None:
        if not self.plan or not (times := self.plan.request_times):
            return
        plot, curve, asked = self.plot, times.by_prompt, times.asked
        lengths = [each.prompt_tokens for each in curve]
        add_stack(plot, lengths, {mark: [each.parts[part] for each in curve] for part, mark in _PARTS.items()})
        plot.add_line([asked.prompt_tokens] * 2, [asked.total.low, asked.total.high], current_theme().text, 1.2)
        read = [
            Spot(tokens, seconds, _READ, plain_tip(f"Measured: {tokens:,} tokens read in {figure_text(seconds)} s"))
            for tokens, seconds in times.measured
        ]
        plot.add_spots([*read, Spot(asked.prompt_tokens, asked.total.value, _ASKED, _tip(times, asked))])
        plot.show_axis("bottom", "Prompt, tokens", 0, 1.02 * lengths[-1])
        highest = max(curve[-1].total.value, asked.total.high, *(spot.y for spot in read))
        plot.show_axis("left", "Seconds for the request", 0, 1.05 * highest)


def _tip(times: RequestTimes, timed: TimedRequest) -> str:
    parts = (f"{mark.name}: {figure_text(timed.parts[part])} s" for part, mark in _PARTS.items())
    title = f"Predicted for {timed.prompt_tokens:,} in and {times.request.gen:,} out"
    return plain_tip("\n".join([f"{title}: {predicted_text('seconds', timed.total)}", *parts]))
