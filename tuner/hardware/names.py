"""What a GPU's name tells. Drivers, the system and llama.cpp's back ends each spell it in their own way."""

import re

_MARKS = re.compile(r"\((r|tm)\)|[®™]")
_CHIP = re.compile(r" \([^()]*\)$")  # Mesa adds one, as in (RADV NAVI31) or (DG2)
_VENDORS = {
    "NVIDIA": {"nvidia", "geforce", "quadro", "tesla", "rtx", "gtx"},
    "AMD": {"amd", "radeon", "instinct", "radv"},
    "Intel": {"intel"},
}
_INTEGRATED = re.compile(
    r"\b(apple m\d+|adreno|mali|gb10|orin|tegra|thor|xavier"
    r"|radeon (\d{3}m|\d{4}s)|vega \d+ graphics|radeon graphics$"
    r"|u?hd graphics|iris(?! xe max)|arc (graphics|1\d0[tv]|(pro )?b3[79]0)|intel graphics$"
    r"|radv (raven2?|renoir|rembrandt|raphael|vangogh|phoenix2?|gfx1103|gfx115\d|strix\d?)|gt[12]f?|mtl|lnl|arl|ptl)\b"
)


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", _MARKS.sub(" ", text.lower()))


def plain(name: str) -> str:
    """Lower-case words, without trade marks and the chip's code name."""
    return " ".join(_words(_CHIP.sub("", _MARKS.sub("", name.lower()).strip())))


def short(name: str) -> str:
    """For a label with little room."""
    bare = re.sub(r"\((R|TM|tm)\)|[®™]|NVIDIA |GeForce |AMD |Radeon (?=RX )", "", name)
    return re.sub(r"^Intel (?=.+ )|(?:(?<=\d)|(?<=\d[A-Z])) Graphics$", "", _CHIP.sub("", bare)).strip() or name


def vendor_of(name: str) -> str | None:
    return next((vendor for vendor, words in _VENDORS.items() if words.intersection(_words(name))), None)


def model_numbers(name: str) -> set[str]:
    return {word for word in plain(name).split() if not word.isalpha()}


def sounds_integrated(name: str) -> bool:
    """For where the system does not say."""
    return bool(_INTEGRATED.search(" ".join(_words(name))))
