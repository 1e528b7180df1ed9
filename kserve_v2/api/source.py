"""One version of a model, found but not yet loaded, and the layouts that find such."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from kserve_v2.api.model import Model
from kserve_v2.protocol.dialect import Dialect
from kserve_v2.protocol.specs import TensorSpec


@dataclass(frozen=True)
class Step:
    """A model's part in an ensemble. The maps go from its tensors' names to the ensemble's."""

    model: str
    version: str  # empty for the one that an unversioned call gets
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


@dataclass(frozen=True)
class Ensemble:
    """A model that is made of other models, and has no worker of its own."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    steps: tuple[Step, ...]
    max_step_requests: int = 0  # at once, for each step of each request; 0 is the default
    output_labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    reported_config: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Requirements:
    """What to install for a model."""

    lines: tuple[str, ...]  # as in a requirements.txt, without comments
    folder: Path  # where the relative paths among them start
    origin: str  # a sentence for messages, like "It lists its packages in requirements.txt"
    python: str = ""  # the versions that will do, like ">=3.12"


@dataclass(frozen=True)
class ModelSource:
    name: str
    version: str
    # A model object, or "module:name" of a Model subclass or of a function from file to Model.
    adapter: Model | Ensemble | str
    file: Path | None = None
    # The folders whose modules the model can import. The first is its `path`.
    folders: tuple[Path, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    dialect: Dialect = field(default_factory=Dialect)
    # What the layout read and will not act on, for the log and for `kserve-v2 check`.
    notes: tuple[str, ...] = ()
    reload_unchanged: bool = True  # whether a load call reloads it even if no file has changed
    instance_index: int = 0  # set for each worker
    # It orders a model's versions before their names do. The last answers when none is named.
    rank: tuple[int, ...] = ()
    # The first worker's max_batch_size. It stands in the others for one that is found by a test.
    chosen_batch_size: int | None = None
    example: Mapping[str, Any] = field(default_factory=dict)  # in place of the model's own
    python: Path | None = None  # set for each worker that does not run in the server's own
    # By output, in place of the model's own. The empty name is for the outputs that they fit.
    output_labels: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def in_thread(self) -> bool:
        return self.settings.get("isolation") == "thread"

    @property
    def members(self) -> list[str]:
        """The models that must be loaded first."""
        steps = self.adapter.steps if isinstance(self.adapter, Ensemble) else ()
        return list(dict.fromkeys(step.model for step in steps))


class Layout(Protocol):
    """Reads another server's folders. It runs in the front process, so it imports no model.

    If it has a tuple `file_endings`, `read` also gets each file with such an ending, as `folder`.
    If it has `takes_file(file)`, that decides for a file that the server was given by name.
    If it has `notes_on(folder)`, a folder in our own layout gets those as its `notes`.
    If it is a server's only layout, its `dialect` words the errors about unknown models,
    and no other reads a folder that it does not, unless its `leaves_the_rest` is true.
    """

    def alone(self) -> "Layout":
        """The layout as its own server applies it: to every folder, marked as its own or not."""

    def is_model(self, path: Path) -> bool:
        """Whether the path that the server was given is one model's folder, not a repository.

        It may also be a Python file, which then stands for its folder.
        """

    def read(
        self, folder: Path, name: str, config: Mapping[str, Any] | None
    ) -> list[ModelSource] | None:
        """The versions to serve, or None if the folder is not in this layout.

        `config` came with a load call, and replaces the folder's own. Raises LoadError.
        """
