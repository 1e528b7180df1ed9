"""Runs one target under atheris: `python fuzz/run.py TARGET [libFuzzer's flags]`.

It stops at the first bug, and writes the input to a `crash-*` file in the current folder.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kserve_v2"]):
    from targets import SEEDS

_WORDS = r"""
    null true false NaN Infinity -Infinity -0 -1 1e999 1e-999 1.0 1e2 [] [[ ]] {} \\ud800 \\u0000
    9223372036854775808 18446744073709551616 4294967296 16777217 \"data\": \"b64\": \"shape\":
    \"parameters\": \"shared_memory_region\": \xef\xbb\xbf \xff\xfe \x0d\x0a \xff\xff\xff\xff
"""


def main(name: str = "", *flags: str) -> None:
    targets = {target.__name__: target for target in SEEDS}
    if name not in targets:
        sys.exit(f"name a target: {', '.join(targets)}")
    with tempfile.TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        words.write_text("".join(f'"{word}"\n' for word in _WORDS.split()))
        for number, seed in enumerate(SEEDS[targets[name]]):
            for variant in range(84):
                (corpus / f"{number}-{variant}").write_bytes(bytes([variant]) + seed)
        usual = ["-max_total_time=60", "-max_len=600", "-timeout=10", f"-dict={words}"]
        atheris.Setup([sys.argv[0], str(corpus), *usual, *flags], targets[name])
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
