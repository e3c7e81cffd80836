"""Tell two spellings of one unit from two units."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from math import isclose

# Each base unit, and the size in it of what these patterns name. Other words stand for themselves.
_UNITS = {
    "K": {"k|kelvin": 1.0},
    "degC": {"o?c|celsius|centigrade": 1.0},
    "degF": {"f|fahrenheit": 1.0},
    "m": {"m|meter|metre|gpm": 1.0},
    "g": {"g|gram(me)?": 1.0},
    "s": {"s|sec(ond)?": 1.0, "min(ute)?": 60.0, "h|hr|hour": 3600.0, "d|day": 86400.0},
    "year": {"yr|year": 1.0},
    "Pa": {"pa|pascal": 1.0, "b|bar": 1e5},
    "W": {"w|watt": 1.0},
    "J": {"j|joule": 1.0},
    "N": {"n|newton": 1.0},
    "mol": {"mole?": 1.0},
    "L": {"l|liter|litre": 1.0},
    "knot": {"kts?|kn|knot": 1.0},
    "degree": {"deg(ree)?": 1.0},
    "": {
        "fraction|dimensionless|unitless|none": 1.0,
        "%|percent(age)?": 1e-2,
        "psu|pss": 1e-3,
        "ppmv?": 1e-6,
        "ppbv?": 1e-9,
    },
}
_PREFIXES = {
    "": 1.0,
    "M|(?i:mega)": 1e6,
    "(?i:k|kilo)": 1e3,
    "(?i:h|hecto)": 1e2,
    "(?i:d|deci)": 1e-1,
    "(?i:c|centi)": 1e-2,
    "m|(?i:milli)": 1e-3,
    "(?i:u|μ|micro)": 1e-6,
    "(?i:n|nano)": 1e-9,
}
_DEGREES = r"(?i)(°|deg(ree)?s?)[ _.]*(?=([kcf]|kelvin|celsius|centigrade|fahrenheit)(?![a-z]))"
_RUN_TOGETHER = r"(m(?=s)|g|[WJN])(?=[ms]\^?-\d)"  # ms-1, kgm-2, Wm-2
_TERM = r"(/?)\s*(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|[^\W\d_]+|%|\([^()]*\))(?:\^?([-+]?\d+))?"


def same_units(one: object, other: object) -> bool:
    """
    >>> same_units("kg m**-2 s**-1", "kg/m2/s"), same_units("hPa", "millibars")
    (True, True)
    >>> same_units("K", "degC"), same_units("Pa", "hPa")
    (False, False)
    """
    (size, powers), (other_size, other_powers) = _parsed(str(one)), _parsed(str(other))
    return isclose(size, other_size) and powers == other_powers


def _parsed(text: str) -> tuple[float, Counter[str]]:
    """A size, and the power of each base unit."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("**", "^")
    text = re.sub(r"(?i)[ _]per[ _]", "/", re.sub(_DEGREES, "", text))
    text = text.replace("(0 - 1)", "1").replace("PSS-78", "psu").replace("°", "degree")
    text = re.sub(_RUN_TOGETHER, r"\1 ", text)
    size, powers = 1.0, Counter[str]()
    for divided, word, exponent in re.findall(_TERM, text):
        power = int(exponent or 1) * (-1 if divided else 1)
        factor, bases = _parsed(word[1:-1]) if word.startswith("(") else _unit(word)
        size *= (factor or 1.0) ** power
        powers.update({base: times * power for base, times in bases.items() if base})
    return size, powers


@lru_cache
def _unit(word: str) -> tuple[float, Counter[str]]:
    if word[0].isdigit():
        return float(word), Counter()
    # "ms" is not the plural of "m".
    for stem in (word, re.sub("(?i)(?<=...)s$", "", word)):
        for prefix, multiple in _PREFIXES.items():
            for base, spellings in _UNITS.items():
                for spelling, size in spellings.items():
                    if re.fullmatch(f"({prefix})(?i:{spelling})", stem):
                        return multiple * size, Counter([base])
    return 1.0, Counter([stem.lower()])
