"""A preset for llama-server's router (--models-preset)."""

from collections.abc import Sequence

from tuner.exports.tuned import Tuned, flags_of, refuse
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.flags import Option, words_of
from tuner.llamacpp.shells import command_line, native_shell
from tuner.models.model import EXPERT_TENSORS, FFN_TENSORS
from tuner.records.engine_info import Ability

# The router is what clients talk to, so it ignores or overrides these in a preset.
_ROUTERS_OWN = """
--host --port --reuse-port --api-prefix --api-key-file --ssl-key-file --ssl-cert-file --connect --path --webui
--no-webui --ui-config --ui-config-file --cors-origins --cors-methods --cors-headers --cors-credentials
--no-cors-credentials --tools --tools-runtime --allow-unauthenticated-tools --agent --mcp-servers-config
--ui-mcp-proxy --ui-mcp-proxy-allow-private-urls --models-max --models-memory-margin --models-autoload
--no-models-autoload
""".split()  # noqa: SIM905
# Repeating these adds to them. A preset has each key once, and takes a list instead.
_LISTS = """
--override-tensor --override-tensor-draft --override-kv --lora --lora-scaled --control-vector --control-vector-scaled
--spec-type --tags --rpc
""".split()  # noqa: SIM905
_REPEATABLE = ("--logit-bias", "--dry-sequence-breaker", "--reverse-prompt")  # with no form as a list
_TENSORS = {"--n-cpu-moe": EXPERT_TENSORS, "--n-cpu-ffn": FFN_TENSORS}
GUARD = "give-the-router-your-key-then-delete-this-line"


def write(tuned: Tuned) -> tuple[list[str], list[str]]:
    fixed, dialect = tuned.setup.fixed, tuned.setup.engine.dialect
    entries: dict[str, str] = {}
    lost: list[Option] = []
    for flag, *values in _rules_in_order(tuned.without(_ROUTERS_OWN)):
        name = name_of(flag)
        key = (name if name in dialect.flags or not dialect.is_at_hand else flag).lstrip("-")
        if len(values) > 1 or (key in entries and name in _REPEATABLE):
            lost.append((flag,))
            continue
        refuse(values, r"[#;]|^ | $", "a router preset cannot hold")
        value = values[0] if values else "true"
        entries[key] = f"{entries[key]},{value}" if key in entries and name in _LISTS else value
    refuse(entries, r"[^\w.-]", "a router preset cannot hold")

    own, notes = tuned.only(_ROUTERS_OWN), []
    if outside := ", ".join(filter(None, [flags_of(own), *fixed.environment, *fixed.secrets])):
        notes.append(f"{outside}: a preset cannot set that. The router's command, above, does.")
    if lost:
        notes.append(f"{flags_of(lost)}: a preset takes each flag once, with one value. The rest is left out.")
    if dialect.is_at_hand and not dialect.can(Ability.ROUTER):
        notes.append("The llama-server that was tuned has no router. Tune again on one that has.")
    if tuned.has_key:
        notes.append("Your API key. So that it is not served without one, the router stops at the last line.")
        entries[GUARD] = "true"
    start = [*tuned.start, "--models-preset", "presets.ini", *words_of(own)]
    command = command_line(start, native_shell(), fixed.environment, fixed.secrets)
    heading = tuned.heading(f"Save as presets.ini, or add it to yours, and start: {command}", notes=notes)
    return [*heading, f"[{tuned.model_id}]", *(f"{key} = {value}" for key, value in entries.items())], notes


def _rules_in_order(options: Sequence[Option]) -> list[Option]:
    """The router sorts its flags, which would put -ncmoe ahead of -ot. So after an -ot, it becomes one too."""
    ordered: list[Option] = []
    rule_flag = None
    for option in options:
        name = name_of(option[0])
        if rule_flag and name == "--cpu-moe":
            option = rule_flag, f"{EXPERT_TENSORS}=CPU"
        elif rule_flag and name in _TENSORS and option[1].isdecimal() and int(option[1]):
            option = rule_flag, rf"blk\.({'|'.join(map(str, range(int(option[1]))))}){_TENSORS[name]}=CPU"
        elif name == "--override-tensor":
            rule_flag = option[0]
        ordered.append(option)
    return ordered
