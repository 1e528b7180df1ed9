"""Facts about the commands, from runs of the installed script up to the making of its Server."""

import io
import os
import re
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import distribution
from unittest import mock

from harness import ROOT, write_model
from kserve_v2 import LoadError, Server
from kserve_v2_conformance.testing import test_conformance
from public_surface import pinned
from public_surface.library import server_defaults, shown

PREFIXES = ("KSERVE_", "MLSERVER_", "INFERENCE_SERVICE_", "PREDICT_")
ENTRY_POINTS = distribution("kserve-v2").entry_points
main = ENTRY_POINTS["kserve-v2"].load()
# Called directly, they spare each of some hundred runs a search of the installed packages.
COMMANDS = {each.name: each.load() for each in ENTRY_POINTS.select(group="kserve_v2.commands")}


class WouldServe(BaseException):
    pass


def _stop(self, models, **options):
    raise WouldServe({"models": str(models), **options})


def outcome(*arguments, **variables):
    """The options that the command gives Server, or else what it printed."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith(PREFIXES)}
    with (
        mock.patch.dict(os.environ, clean | variables, clear=True),
        mock.patch.object(Server, "__init__", _stop),
        redirect_stdout(io.StringIO()) as printed,
        redirect_stderr(printed),
    ):
        try:
            words = [str(each) for each in arguments]
            COMMANDS[words[0]](words[1:]) if words[0] in COMMANDS else main(words)
        except LoadError as error:
            print(error)
        except WouldServe as stopped:
            return {name: shown(value) for name, value in stopped.args[0].items()}
        except SystemExit:
            pass
    return printed.getvalue()


def facts(folder):
    write_model(folder, "")
    serving = {
        "serve": ["serve", folder],
        "container": ["container", "--model_dir", folder],
        "mlserver start": ["mlserver", "start", folder],
        "tritonserver": ["tritonserver", "--model-repository", folder],
        "tensorflow_model_server": ["tensorflow_model_server", "--model_base_path", folder],
    }
    yield from (f"command kserve-v2 flag {flag}" for flag in _flags_in_help())
    for command in ("check", "tune", "conformance", *serving):
        flags = _flags_in_help(*command.split())
        hidden = set(pinned(f"command {command} flag ")) - flags
        flags.update(_known(serving.get(command, [command]), hidden))
        yield from (f"command {command} flag {flag}" for flag in flags)
        if command in serving:
            yield from _defaults(command, serving[command])
            yield from _variables(command, serving[command], flags)
    if str(folder) in str(outcome("mlserver", "start", MLSERVER_MODELS_DIR=str(folder))):
        yield "command mlserver start variable MLSERVER_MODELS_DIR"
    yield from _checks()


def _checks():
    """In the list, a long group runs into the name, so the names come from the pytest test."""
    names = sorted(test_conformance.pytestmark[0].args[1], key=len, reverse=True)
    for level, words in re.findall(
        r"(?m)^(MUST|SHOULD) +([\w ]+):", outcome("conformance", "--list")
    ):
        name = next(name for name in names if words.endswith(name))
        yield f"conformance check {name} in {words.removesuffix(name).strip()}, {level}"


def _flags_in_help(*command):
    headings = re.findall(r"(?m)^  (-\S+(?: \S+)*)", outcome(*command, "--help"))
    return set(re.findall(r"(?:^|, )(--?\w[\w-]*)", "\n".join(headings), re.M))


def _known(arguments, flags):
    """A flag that the help leaves out is known if, given bare, it is not treated as unknown."""
    unknown = str(outcome(*arguments, "--no-such-flag"))
    for flag in flags:
        said = str(outcome(*arguments, flag))
        # The message may be about a longer flag that this one abbreviates.
        is_named = re.search(rf"{flag}(?![\w-])", said.strip().rpartition("\n")[2])
        if is_named and said != unknown.replace("--no-such-flag", flag):
            yield flag


def _defaults(command, arguments):
    """Where the command's defaults differ from Server's."""
    usual = {name: shown(value) for name, value in server_defaults().items()}
    options = outcome(*arguments)
    assert isinstance(options, dict), f"{command} made no Server:\n{options}"
    for name in usual.keys() & options.keys():
        if options[name] not in (usual[name], "<object>"):
            yield f"command {command} default {name} = {options[name]}"


def _variables(command, arguments, flags):
    """A variable counts if setting it changes the outcome."""
    names = {"KSERVE_V2_" + flag[2:].upper().replace("-", "_") for flag in flags if flag[1] == "-"}
    known = set(pinned(f"command {command} variable "))
    manual = "\n".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    names.update(re.findall(rf"\b(?:{'|'.join(PREFIXES)})[A-Z0-9_]+", manual))
    usual = outcome(*arguments)

    def matter(*names):
        return outcome(*arguments, **dict.fromkeys(names, "probe")) != usual

    # Usually none of the others matters, which one run can show.
    for name in names | known if matter(*names - known) else known:
        if matter(name):
            yield f"command {command} variable {name}"
