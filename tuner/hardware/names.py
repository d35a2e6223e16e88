"""What a GPU's name tells. Drivers, the system and llama.cpp's back ends each spell it in their own way."""

import re

_MARKS = re.compile(r"\((r|tm)\)|[®™]")
_CHIP = re.compile(r" \([^()]*\)$")  # Mesa adds the chip's code name, as in (RADV NAVI31) or (DG2).
_BRANDING = re.compile(r"\((R|TM|tm)\)|[®™]|NVIDIA |GeForce |AMD |Radeon (?=RX )")
_NEEDLESS_INTEL = re.compile(r"^Intel (?=.+ )")  # It is needless before two or more words.
_NEEDLESS_GRAPHICS = re.compile(r"(?:(?<=\d)|(?<=\d[A-Z])) Graphics$")  # It is needless after a model number.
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
    """Return a name in a form that can be compared: lower-case words, without trade marks or the chip's code name."""
    unmarked = _MARKS.sub("", name.lower()).strip()
    return " ".join(_words(_CHIP.sub("", unmarked)))


def short(name: str) -> str:
    """Return a name for a label that has little room, such as RTX 3060 or Arc A770."""
    label = name
    for needless in (_BRANDING, _CHIP, _NEEDLESS_INTEL, _NEEDLESS_GRAPHICS):
        label = needless.sub("", label)
    return label.strip() or name


def vendor_of(name: str) -> str | None:
    """Return NVIDIA, AMD or Intel, or None if the name does not tell."""
    for vendor, brands in _VENDORS.items():
        if brands.intersection(_words(name)):
            return vendor
    return None


def model_numbers(name: str) -> set[str]:
    """Return the words of a name that hold a digit, such as 3060 or a770."""
    return {word for word in plain(name).split() if not word.isalpha()}


def sounds_integrated(name: str) -> bool:
    """Guess from the name whether a GPU is integrated, for when the system does not say."""
    return bool(_INTEGRATED.search(" ".join(_words(name))))
