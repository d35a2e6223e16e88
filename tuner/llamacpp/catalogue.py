"""llama-server's flags across builds, taken from the --help of old and new ones, for use where no binary is at hand.

An entry lists every spelling of one flag. `_` stands for a value, and `?` for one that only some builds take. A word in
capitals ends the name of a LLAMA_ARG_ variable that sets the flag; most are simply named after it, and are not listed.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Option = tuple[str, ...]  # a flag and its values

Effect = Literal["computes", "harmless", "serves", "acts"]

# These only shape the computation, or read a local file. They reach a trial, as do harmless and unlisted ones.
_COMPUTES = """
--model -m _; --ctx-size -c --n-ctx _; --parallel -np _ N_PARALLEL; --kv-unified-per-slot _
--fit -fit _; --fit-target -fitt _; --fit-ctx -fitc _
--n-gpu-layers -ngl --gpu-layers _; --n-cpu-moe -ncmoe _; --cpu-moe -cmoe; --n-cpu-ffn -ncffn _
--batch-size -b --n-batch _ BATCH; --ubatch-size -ub --n-ubatch _ UBATCH; --flash-attn -fa ?
--threads -t --n-threads _; --threads-batch -tb --n-threads-batch _; --cache-type-k -ctk _; --cache-type-v -ctv _
--load-mode -lm _; --lazy-mode -lzm _; --mmap; --no-mmap; --mlock; --direct-io -dio DIO; --no-direct-io -ndio
--tensor-split -ts _; --split-mode -sm _; --main-gpu -mg _; --device -dev _; --rpc _; --override-tensor -ot _; --numa ?
--moe-cache-mib _; --moe-cache-cpu-share _; --op-offload; --no-op-offload; --no-host; --repack; --no-repack -nr
--cpu-mask -C _; --cpu-range -Cr _; --cpu-strict _; --prio _; --poll _; --threads-http _
--cpu-mask-batch -Cb _; --cpu-range-batch -Crb _; --cpu-strict-batch _; --prio-batch _; --poll-batch _
--kv-unified -kvu; --no-kv-unified -no-kvu; --kv-offload -kvo; --no-kv-offload -nkvo; --swa-full; --defrag-thold -dt _
--ctx-checkpoints -ctxcp --swa-checkpoints _; --checkpoint-min-step -cms _ CHECKPOINT_MIN_SPACING_NT
--checkpoint-every-n-tokens -cpent _ CHECKPOINT_EVERY_NT; --cache-reuse _; --cache-prompt; --no-cache-prompt
--cache-idle-slots; --no-cache-idle-slots; --context-shift; --no-context-shift; --keep _
--cont-batching -cb; --no-cont-batching -nocb; --slot-prompt-similarity -sps _; --warmup; --no-warmup; --check-tensors
--rope-scaling _ ROPE_SCALING_TYPE; --rope-scale _; --rope-freq-base _; --rope-freq-scale _; --yarn-orig-ctx _
--yarn-ext-factor _; --yarn-attn-factor _; --yarn-beta-slow _; --yarn-beta-fast _; --override-kv _
--samplers _; --sampling-seq --sampler-seq _; --seed -s _; --temp --temperature _; --top-k _; --top-p _; --min-p _
--top-nsigma --top-n-sigma _; --typical --typical-p _; --xtc-probability _; --xtc-threshold _; --ignore-eos
--repeat-last-n _; --repeat-penalty _; --presence-penalty _; --frequency-penalty _; --logit-bias -l _
--dry-multiplier _; --dry-base _; --dry-allowed-length _; --dry-penalty-last-n _; --dry-sequence-breaker _
--adaptive-target _; --adaptive-decay _; --dynatemp-range _; --dynatemp-exp _; --backend-sampling -bs
--mirostat _; --mirostat-lr _; --mirostat-ent _
--jinja; --no-jinja; --chat-template _; --chat-template-file _; --chat-template-kwargs _; --special -sp; --spm-infill
--reasoning -rea _; --reasoning-format _ THINK; --reasoning-effort _; --reasoning-budget _ THINK_BUDGET
--reasoning-budget-message _ THINK_BUDGET_MESSAGE; --reasoning-preserve; --no-reasoning-preserve
--skip-chat-parsing; --no-skip-chat-parsing; --prefill-assistant; --no-prefill-assistant; --escape -e; --no-escape
--mmproj -mm _; --mmproj-auto; --no-mmproj --no-mmproj-auto; --mmproj-offload; --no-mmproj-offload
--mmproj-device -mmdev _; --image-min-tokens _; --image-max-tokens _; --mtmd-batch-max-tokens _
--video-fps _; --video-timestamp-interval _; --embeddings --embedding; --embd-normalize _
--lora _; --lora-scaled _; --lora-init-without-apply; --control-vector _; --control-vector-scaled _
--control-vector-layer-range _ _; --shard --ple _; --lookup-cache-static -lcs _
--model-draft -md --spec-draft-model _; --gpu-layers-draft -ngld --n-gpu-layers-draft --spec-draft-ngl _
--spec-draft-n-max --draft-max --draft --draft-n _; --spec-draft-n-min --draft-min --draft-n-min _
--draft-p-min --spec-draft-p-min _; --draft-p-split --spec-draft-p-split _; --ctx-size-draft -cd _
--device-draft -devd --spec-draft-device _; --override-tensor-draft -otd --spec-draft-override-tensor _
--cache-type-k-draft -ctkd --spec-draft-type-k _ SPEC_DRAFT_CACHE_TYPE_K; --cpu-moe-draft -cmoed --spec-draft-cpu-moe
--cache-type-v-draft -ctvd --spec-draft-type-v _ SPEC_DRAFT_CACHE_TYPE_V; --spec-draft-n-ubatch _
--n-cpu-moe-draft -ncmoed --spec-draft-n-cpu-moe --spec-draft-ncmoe _; --threads-draft -td --spec-draft-threads _
--threads-batch-draft -tbd --spec-draft-threads-batch _; --cpu-mask-draft -Cd --spec-draft-cpu-mask _
--cpu-range-draft -Crd --spec-draft-cpu-range _; --cpu-strict-draft --spec-draft-cpu-strict _
--prio-draft --spec-draft-prio _; --poll-draft --spec-draft-poll _; --spec-draft-sampling _
--spec-draft-backend-sampling; --no-spec-draft-backend-sampling; --spec-type _; --spec-default; --spec-replace _ _
--spec-ngram-mod-n-min _; --spec-ngram-mod-n-max _; --spec-ngram-mod-n-match _
--spec-ngram-simple-size-n --spec-ngram-size-n _; --spec-ngram-simple-size-m --spec-ngram-size-m _
--spec-ngram-simple-min-hits --spec-ngram-min-hits _; --spec-ngram-map-k-size-n _; --spec-ngram-map-k-size-m _
--spec-ngram-map-k-min-hits _; --spec-ngram-map-k4v-size-n _; --spec-ngram-map-k4v-size-m _
--spec-ngram-map-k4v-min-hits _; --spec-synth-len _; --spec-synth-rates _
--spec-draft-cpu-mask-batch -Cbd --cpu-mask-batch-draft _; --spec-draft-cpu-range-batch -Crbd --cpu-range-batch-draft _
--spec-draft-cpu-strict-batch --cpu-strict-batch-draft _; --spec-draft-prio-batch --prio-batch-draft _
--spec-draft-poll-batch --poll-batch-draft _
"""
_HARMLESS = """
--alias -a _; --tags _; --metrics ENDPOINT_METRICS; --slots ENDPOINT_SLOTS; --no-slots; --perf; --no-perf; --offline
--no-webui --no-ui; --no-agent -no-ag; --sse-ping-interval _
"""
# These serve others, or would cut a trial's requests short or hide its log. They do nothing until a request asks.
_SERVES = """
--host _; --port _; --reuse-port; --path _ STATIC_PATH; --api-key _; --api-key-file _; --timeout -to _
--cors-origins _; --cors-methods _; --cors-headers _; --cors-credentials; --no-cors-credentials
--webui --ui; --ui-config --webui-config _; --ui-config-file --webui-config-file _; --props ENDPOINT_PROPS
--slot-save-path _; --media-path _; --media-allow-private-urls; --cache-ram -cram _; --hf-token -hft _
--n-predict -n --predict _; --verbosity -lv --log-verbosity _; --verbose -v --log-verbose
--log-prefix; --no-log-prefix; --log-timestamps; --no-log-timestamps; --no-log-jsonl; --log-colors ?
--models-max _; --models-memory-margin _; --models-autoload; --no-models-autoload
--no-ui-mcp-proxy --no-webui-mcp-proxy; --tts-lang _; --tts-voice _
"""
# These download, write, start tools or open a tunnel, or make a server that a trial cannot talk to.
_ACTS = """
--hf-repo -hf -hfr _; --hf-file -hff _; --model-url -mu _; --docker-repo -dr _; --mmproj-url -mmu _
--hf-repo-draft -hfd -hfrd --spec-draft-hf _ HFD_REPO SPEC_DRAFT_HF_REPO; --models-dir _; --models-preset _
--connect; --connect-code _; --tools _; --tools-runtime _; --allow-unauthenticated-tools; --agent -ag
--mcp-servers-config _; --mcp-servers-json _; --ui-mcp-proxy --webui-mcp-proxy; --ui-mcp-proxy-allow-private-urls
--video-ffmpeg-dir _; --log-file _; --log-prompts-dir _; --log-disable; --log-jsonl
--lookup-cache-dynamic -lcd _; --api-prefix _; --ssl-key-file _; --ssl-cert-file _; --sleep-idle-seconds _
--grammar _; --grammar-file _; --json-schema -j _; --json-schema-file -jf _; --reverse-prompt -r _
--reranking --rerank; --pooling _; --prompt -p _; --file -f _
--hf-repo-v -hfv -hfrv _; --hf-file-v -hffv _
"""
# Of those that act, these could change the speed or the memory.
BEARING_ON_SPEED = (
    "--mmproj-url", "--hf-repo-draft", "--hf-repo-v", "--lookup-cache-dynamic", "--reranking", "--pooling",
    "--grammar", "--grammar-file", "--json-schema", "--json-schema-file",
)  # fmt: skip
# Newer builds still list these in --help, but stop at them.
RETIRED = (
    "--draft-max", "--draft", "--draft-n", "--draft-min", "--draft-n-min",
    "--spec-ngram-size-n", "--spec-ngram-size-m", "--spec-ngram-min-hits",
)  # fmt: skip
# The variable from which llama-server reads each secret by itself.
SECRETS = {
    "--api-key": "LLAMA_API_KEY",
    "--hf-token": "HF_TOKEN",
    "--connect-code": "LLAMA_ARG_CONNECT_CODE",
    "--mcp-servers-json": "LLAMA_ARG_MCP_SERVERS_JSON",
    "--ui-config": "LLAMA_ARG_UI_CONFIG",
}
MODEL_SOURCES = ("--hf-repo", "--docker-repo", "--model-url", "--model")  # the first that is given counts
TRUE, FALSE = ("on", "1", "true", "enabled"), ("off", "0", "false", "disabled")
_PREFIX = "LLAMA_ARG_"


@dataclass(frozen=True)
class Flag:
    spellings: tuple[str, ...]
    values: int
    value_is_optional: bool
    effect: Effect
    variables: tuple[str, ...]


def _entries(effect: Effect, table: str) -> list[Flag]:
    return [
        Flag(
            tuple(word for word in words if word.startswith("-")),
            words.count("_") + words.count("?"),
            "?" in words,
            effect,
            tuple(word for word in words if word[0].isupper()),
        )
        for words in map(str.split, re.split("[;\n]", table.strip()))
    ]


_TABLES: dict[Effect, str] = {"computes": _COMPUTES, "harmless": _HARMLESS, "serves": _SERVES, "acts": _ACTS}
FLAGS = {word: flag for table in _TABLES.items() for flag in _entries(*table) for word in flag.spellings}
_OF_VARIABLE = {name: flag.spellings[0] for flag in FLAGS.values() for name in flag.variables}


def name_of(flag: str) -> str:
    """The same for all spellings of a flag."""
    return FLAGS[flag].spellings[0] if flag in FLAGS else flag


def effect_of(flag: str) -> Effect:
    """A flag that is not listed could do anything."""
    return FLAGS[flag].effect if flag in FLAGS else "acts"


def is_preset(flag: str) -> bool:
    """The likes of --gpt-oss-20b-default, which download a model of their own and serve that."""
    return flag not in FLAGS and bool(re.fullmatch(r"--fim-.+|--.+-default", flag))


def options_of(words: Sequence[str], accepted: Mapping[str, bool]) -> list[Option]:
    """Each flag with its values. `accepted` says which of a build's flags take one. Nothing is checked."""
    options, pending = [], deque(words)
    while pending:
        flag, glued, value = pending.popleft().partition("=")
        flag = flag.replace("_", "-") if flag.startswith("--") else flag
        if glued:
            pending.appendleft(value)
        if flag in FLAGS and not FLAGS[flag].value_is_optional:
            count = FLAGS[flag].values
        elif flag in accepted and flag not in FLAGS:
            count = accepted[flag]
        else:
            count = bool(pending) and not re.match("--?[A-Za-z]", pending[0])
        options.append((flag, *(pending.popleft() for _ in range(min(count, len(pending))))))
    return options


def last_values(options: Iterable[Option]) -> dict[str, str]:
    """By name_of(). A switch has an empty value."""
    return {name_of(flag): values[0] if values else "" for flag, *values in options}


def values_in(words: Sequence[str]) -> dict[str, str]:
    """By name_of(), the word that last follows each flag. Of a switch, only its being there means anything."""
    return {name_of(word): following for word, following in itertools.pairwise([*words, ""]) if word in FLAGS}


def secret_of(option: Option) -> str | None:
    """The variable that stands in for this flag's value, once that has been removed."""
    variable = SECRETS.get(name_of(option[0]))
    return variable if variable and option[1:] == (f"${variable}",) else None


def is_flag_variable(name: str) -> bool:
    return name.startswith(_PREFIX) or name in SECRETS.values()


def option_for(key: str, value: str) -> Option | None:
    """What a LLAMA_ARG_ variable, or a key of an INI file, amounts to. None if it changes nothing."""
    if is_flag_variable(key):
        stem = key.removeprefix(_PREFIX)
        secret = next((flag for flag, variable in SECRETS.items() if variable == key), None)
        flag = secret or _OF_VARIABLE.get(stem) or "--" + stem.lower().replace("_", "-")
    else:
        key = key.lstrip("-").replace("_", "-")
        flag = next((each for each in (f"-{key}", f"-{key.lower()}") if each in FLAGS), f"--{key.lower()}")
    is_switch = not FLAGS[flag].values if flag in FLAGS else value.lower() in ("true", "false")
    if not is_switch:
        return flag, value
    if value.lower() in TRUE:
        return (flag,)
    name = name_of(flag)
    opposite = name.replace("--no-", "--") if name.startswith("--no-") else f"--no-{name[2:]}"
    return (opposite,) if opposite in FLAGS and not FLAGS[opposite].values else None
