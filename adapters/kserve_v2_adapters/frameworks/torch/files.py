"""Opens a saved PyTorch program, whatever its file's ending."""

import importlib
import re
import zipfile
from pathlib import Path

from kserve_v2 import LoadError
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import summary
from kserve_v2_adapters.frameworks.torch.export import ExportedProgram
from kserve_v2_adapters.frameworks.torch.program import Program
from kserve_v2_adapters.frameworks.torch.script import ScriptProgram

_GRAPH = re.compile(r"/code/.*\.py$|/models/.*\.json$")
_OPERATOR = re.compile(rb"\bops\.(torchvision|torchaudio)\.")
_SAVE_IT = (
    'save the program with torch.export.save(torch.export.export(model, example), "model.pt2") '
    'or torch.jit.script(model).save("model.pt"), or load the file from a model.py'
)
TRAINING_WARNING = (
    "it was saved with dropout or batch statistics on, which cannot be turned off now; "
    "unless you meant that, call eval() before you trace or export it"
)


def read_program(file: Path) -> Program:
    torch = require("torch", extra="torch", packages="torch")
    entries = _entries(file)
    is_script = "constants.pkl" in entries
    if "data.pkl" in entries and not is_script:
        raise _only_pickled(file)
    if any(entry.startswith("data/aotinductor/") for entry in entries):
        raise LoadError(f"{file.name} was compiled by AOTInductor, which is not served; {_SAVE_IT}")
    _import_operators(file)
    try:
        if is_script:
            is_traced = any(entry.startswith("traced_inputs/") for entry in entries)
            return ScriptProgram(file, is_traced)
        return ExportedProgram(file)
    except LoadError:
        raise
    except Exception as error:
        raise LoadError(
            f"PyTorch {torch.__version__} cannot load {file.name} ({summary(error)}). Check that "
            "the same or an older PyTorch saved it, on the CPU; if it needs operators or classes "
            "of another package, import that and load the file in a model.py"
        ) from None


def _import_operators(file: Path) -> None:
    """Importing such a package registers its operators, which Triton has built in."""
    with zipfile.ZipFile(file) as archive:
        graphs = (archive.read(name) for name in archive.namelist() if _GRAPH.search(name))
        packages = {each.decode() for graph in graphs for each in _OPERATOR.findall(graph)}
    for package in sorted(packages):
        try:
            importlib.import_module(package)
        except (ImportError, RuntimeError, OSError) as error:
            raise LoadError(
                f"{file.name} uses operators of {package}, which cannot be imported "
                f"({summary(error)}); pip install the {package} that goes with your torch"
            ) from None


def _entries(file: Path) -> set[str]:
    """The archive's files, without its top folder."""
    try:
        with zipfile.ZipFile(file) as archive:
            return {name.partition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile:
        with file.open("rb") as stream:
            if stream.read(1) == b"\x80":
                raise _only_pickled(file) from None
        raise LoadError(f"{file.name} is not a whole PyTorch archive; {_SAVE_IT}") from None


def _only_pickled(file: Path) -> LoadError:
    return LoadError(
        f"{file.name} holds a state_dict or a pickled module, which cannot run without the "
        f"model's code; {_SAVE_IT}"
    )
