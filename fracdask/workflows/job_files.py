"""``job.toml``: every whole job leaves its settings in one, and `run` repeats it."""

import contextlib
import contextvars
import functools
import inspect
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import tomli_w

import fracdask
from fracdask.errors import InputError, OptionError, listing
from fracdask.io.imagery.catalogues import search
from fracdask.io.paths import PathLike, shown, unrolled
from fracdask.io.stores.backends import is_url
from fracdask.options import keywords_of, require_options
from fracdask.registries import Registry
from fracdask.workflows import job_settings
from fracdask.workflows.job_commands import equal_command
from fracdask.workflows.job_settings import NONE, Settings
from fracdask.workflows.outcome import Outcome

JOB_FILE = "job.toml"
JOBS: Registry[Callable[..., Outcome]] = Registry(
    "job",
    {
        "map": "fracdask.workflows.fractions:map_fractions",
        "classify": "fracdask.workflows.fractions:map_labels",
        "unmix": "fracdask.workflows.library_maps:map_unmixing",
        "series": "fracdask.workflows.yearly_maps:map_series",
        "objects": "fracdask.workflows.object_maps:map_objects",
    },
)

_SIGNATURE = "# Written by fracdask"
_TABLES_OF_OPTIONS = ("reading", "writing")  # where None is the same as no entry

_Function = TypeVar("_Function", bound=Callable[..., Outcome])


@dataclass(frozen=True)
class JobFile:
    """The plain ``settings`` of one call of a whole job, with its paths as they were given."""

    settings: Settings

    @classmethod
    def of_call(cls, job: str, *given: Any, **options: Any) -> "JobFile":
        """Note the arguments, and the defaults too, which a later release may change."""
        function = JOBS.load(job)
        bound = inspect.signature(function).bind(*given, **options)
        bound.apply_defaults()
        (_, image), *others = bound.arguments.items()
        settings = {"job": job, "image": job_settings.plain(image)}
        unset = {name for name, known in keywords_of(function).items() if known.default is None}
        for name, value in others:
            value = job_settings.plain(value)
            if name in _TABLES_OF_OPTIONS and isinstance(value, dict) and value != NONE:
                value = {key: item for key, item in value.items() if item != NONE}
            if name != "overwrite" and not (name in unset and value in (NONE, {})):
                settings[name] = False if name == "interval" and value == NONE else value
        for name in {"image", "reference"} & settings.keys():
            settings[name] = job_settings.one_or_several(settings[name])
        return cls(settings)

    @property
    def _folder(self) -> Path:
        return Path(self.settings["folder"]).expanduser()

    @property
    def _portable(self) -> Settings:
        def spelled(path: str) -> str:
            if is_url(self.settings["folder"]):  # no path leads from a bucket to a disk
                return shown(job_settings.found_from(Path.cwd(), path))
            return job_settings.relative_to(self._folder, path)

        return job_settings.with_paths(self.settings, spelled) | {"folder": "."}

    @property
    def paths(self) -> list[str]:
        """The files and folders that the settings name."""
        found: dict[str, str] = {}
        job_settings.with_paths(self.settings, lambda path: found.setdefault(path, path))
        return list(found)

    @property
    def text(self) -> str:
        """The content of the file."""
        head = f"{_SIGNATURE} {fracdask.__version__}. Paths start from this file's folder.\n"
        if objects := job_settings.held_in_memory(self.settings):
            head += f"# Before you repeat the job, put files in place of {listing(objects)}.\n"
        return f"{head}\n{tomli_w.dumps(self._portable)}"

    @property
    def command(self) -> str | None:
        """The command that does the same, if the command line can."""
        defaults = keywords_of(JOBS.load(self.settings["job"]))
        usual = {name: job_settings.plain(known.default) for name, known in defaults.items()}
        own = {name: value for name, value in self.settings.items() if value != usual.get(name)}
        return equal_command(job_settings.with_paths(own, shown))

    def is_in_place(self) -> bool:
        """Tell whether the folder's job file says the same, and refuse to replace a person's."""
        if not (file := self._folder / JOB_FILE).is_file():
            return False
        with contextlib.suppress(InputError, TypeError):
            job, image, options = _read(file, {"folder": self.settings["folder"]})
            if _absolute(JobFile.of_call(job, image, **options)) == _absolute(self):
                return True
        if not file.read_bytes().startswith(_SIGNATURE.encode()):
            raise InputError(
                f"{file} describes another job, and fracdask did not write it. Rename it, or "
                "choose another folder."
            )
        return False


def _absolute(job: JobFile) -> Settings:
    settings = job_settings.with_paths(
        job.settings, functools.partial(job_settings.relative_to, Path())
    )
    return job_settings.with_paths(settings, functools.partial(job_settings.found_from, Path.cwd()))


_running: contextvars.ContextVar[JobFile] = contextvars.ContextVar("job_file")


def recorded(job: str) -> Callable[[_Function], _Function]:
    """Note the arguments of a whole job, which `running_job_file` gives while it runs."""

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def wrapper(*given: Any, **options: Any) -> Outcome:
            require_options(options, signature.parameters, function.__name__)
            bound = signature.bind(*given, **options)
            image = next(iter(bound.arguments))
            if inspect.isgenerator(bound.arguments[image]):
                bound.arguments[image] = unrolled(bound.arguments[image])
            token = _running.set(JobFile.of_call(job, *bound.args, **bound.kwargs))
            try:
                return function(*bound.args, **bound.kwargs)
            finally:
                _running.reset(token)

        return cast(_Function, wrapper)

    return decorate


def running_job_file() -> JobFile:
    """Return the settings of the whole job that is running."""
    return _running.get()


def run(file: PathLike, folder: PathLike | None = None, **changes: Any) -> Outcome:
    """Run the whole job that a TOML file describes, as ``fracdask run`` does.

    Parameters
    ----------
    file : path
        A ``job.toml`` that a job left, or one of your own. ``job`` names the command, ``image``
        holds the imagery, and the other keys are those of the job's function. ``image`` may be a
        table of the arguments of `search`. Paths start from the file's folder.
    folder : path, optional
        Where the results go, in place of the file's ``folder``.
    **changes
        Settings to use in place of the file's, and ``overwrite``.

    Returns
    -------
    Outcome
    """
    changes |= {} if folder is None else {"folder": folder}
    job, image, options = _read(Path(file).expanduser(), changes)
    if isinstance(image, dict) and "assets" not in image:
        _require_settings(file, search, image, "[image]")
        place = {name: image[name] for name in ("bounds", "region") if name in image}
        if place and not place.keys() & (reading := options.get("reading") or {}):
            crs = image.get("crs", "EPSG:4326")
            options["reading"] = {**place, **({"crs": crs} if "bounds" in place else {}), **reading}
        image = search(**image)
    return JOBS.load(job)(image, **options)


def _read(file: Path, changes: dict[str, Any]) -> tuple[str, Any, dict[str, Any]]:
    """Return the name of a file's job, its imagery and its other arguments."""
    file = file / JOB_FILE if file.is_dir() else file
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(
            f"{file} is not TOML in UTF-8: {error}. Text goes in quotes, and a path with "
            "backslashes in single quotes."
        ) from None
    if not isinstance(job := settings.pop("job", None), str):
        raise InputError(f'{file} names no job. Add a first line such as job = "map".')
    kept = {name: value for name, value in settings.items() if name not in changes}
    if objects := job_settings.held_in_memory(kept):
        raise InputError(
            f"{file} comes from a job that got {listing(objects)} as Python objects. Put files in "
            "their place, or pass them to fd.run."
        )
    kept = job_settings.with_paths(kept, functools.partial(job_settings.found_from, file.parent))
    options = job_settings.arguments(kept) | changes
    if "image" not in options:
        raise InputError(f'{file} names no imagery. Add a line such as image = "scene.tif".')
    image, function = options.pop("image"), JOBS.load(job)
    _require_settings(file, function, options, f"the job '{job}'", skip=1)
    return job, image, options


def _require_settings(
    file: PathLike, function: Callable[..., Any], given: dict[str, Any], owner: str, skip: int = 0
) -> None:
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    try:
        require_options(given, [known.name for known in parameters], owner)
    except OptionError as error:
        raise OptionError(f"{file}: {error}") from None
    if lacking := [p.name for p in parameters if p.default is p.empty and p.name not in given]:
        raise InputError(f"{file} lacks {listing(lacking)}, which {owner} needs.")
    for known in parameters:
        if known.name in given and not _suits(given[known.name], known):
            raise InputError(f"{file}: {known.name} cannot be {given[known.name]!r}.")


def _suits(value: Any, parameter: inspect.Parameter) -> bool:
    """Catch what is easily mistyped in a file: a number or a flag in quotes, or no table."""
    if value is None:
        return True
    if isinstance(parameter.default, bool):
        return isinstance(value, bool)
    if isinstance(parameter.default, int | float):
        return not isinstance(value, str | list | dict)
    return isinstance(value, dict) or not str(parameter.annotation).startswith("Mapping")
