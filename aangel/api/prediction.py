"""One job of batch prediction on a cluster, checked and ready to run."""

import secrets
from pathlib import Path
from typing import Any, NamedTuple

from aangel.algos.catalogue import model_class
from aangel.algos.linear.options import OPTIONS as LINEAR
from aangel.algos.model_file import ModelFile
from aangel.base.errors import InputError
from aangel.base.kernel import link_kernels
from aangel.base.options import choice, declare, size
from aangel.base.places import PathLike, place_of, same_file, shown
from aangel.base.threads import WAITING
from aangel.data.files import find_files
from aangel.data.options import ReadingOptions
from aangel.data.sources import as_paths
from aangel.data.streams import Stream
from aangel.data.text import Text
from aangel.launch.cluster import Cluster, checked_cluster
from aangel.launch.inputs import Files, Input
from aangel.launch.session import Session
from aangel.launch.submission import About, EventHandler, Submission, tell_plainly
from aangel.program import JobOptions, Outcome
from aangel.program.options import WatchOptions
from aangel.program.part_folder import PartFolder

_OF_JOBS = JobOptions.declared()


class PredictionOptions(WatchOptions, ReadingOptions):
    threads: int | None = declare(_OF_JOBS["threads"])
    weights: str = choice(
        "Who holds a linear model; by default, servers past a quarter of a worker's memory",
        *("auto", "workers", "servers"),
    )
    memory_limit: int | None = declare(_OF_JOBS["memory_limit"])
    part_size: int | None = size("The most input for one part file", unset="128MB")
    checkpoint_seconds: float | None = declare(_OF_JOBS["checkpoint_seconds"])
    max_restarts: int = declare(_OF_JOBS["max_restarts"])


class Written(NamedTuple):
    rows: int
    files: list[str]
    """In the order of the input."""


class Prediction:
    def __init__(
        self,
        model: PathLike,
        data: Any,
        output: PathLike,
        cluster: Cluster,
        explain: bool = False,
        on_event: EventHandler | None = None,
        **options: Any,
    ) -> None:
        from aangel.algos import batch_prediction

        chosen = PredictionOptions.checked(options)
        cluster = checked_cluster(cluster)
        if not (paths := as_paths(data)):
            raise InputError("a cluster predicts from files; for data in memory use model.predict")
        stored = _stored_model(model)
        algorithm = ModelFile.of_text(stored).description["algorithm"]
        if chosen.weights == "servers" and algorithm not in LINEAR:
            raise InputError(f"--weights servers is for linear models, not {algorithm}")
        model_class(algorithm)
        text = Text(_files_for(algorithm, paths))
        self._folder = _output_folder(output, text)
        if isinstance(chosen.report, str) and self._folder.would_hold(chosen.report):
            raise InputError("--report must be outside the folder of predictions")
        inputs = {"model": _input(stored), "data": _input(text)}
        arguments = {
            "folder": [self._folder.folder, self._folder.token],
            "explain": explain,
            "reading": chosen.only(ReadingOptions),
            "weights": chosen.weights if algorithm in LINEAR else "workers",
            "stretch_bytes": _stretch_bytes(text, chosen),
        }
        of_job = {name: value for name, value in vars(chosen).items() if name in _OF_JOBS}
        settings = JobOptions.checked(of_job | {"threads": 1})
        job = cluster.job(batch_prediction.predict, arguments, inputs, settings)
        job = job._replace(lane_threads=chosen.threads or cluster.threads)
        about = About(f"predict {shown(model)} on {text}")
        self._submission = Submission(
            job,
            inputs,
            on_event or tell_plainly,
            settings,
            self._commit,
            about=about,
            output=self._folder,
        )
        link_kernels()  # Before any node starts, so that they compile once.

    async def run(self, session: Session) -> Written:
        try:
            await WAITING.to_the_end(self._folder.begin)
            written: Written = await session.run(self._submission)
        finally:
            await WAITING.to_the_end(self._folder.clean_up)
        return written

    async def _commit(self, outcome: Outcome) -> Written:
        rows = {number: count for own in outcome.results for number, count in own if count}
        files = await WAITING.to_the_end(self._folder.commit, sorted(rows))
        return Written(sum(rows.values()), files)


def _stored_model(path: PathLike) -> Text:
    if len(files := find_files([path])) > 1:
        raise InputError(f"{shown(path)} is not an aangel model")
    return Text(files)


def _files_for(algorithm: str, paths: list[Any]) -> list[Any]:
    if algorithm != "lda":
        return find_files(paths)
    from aangel.data.documents import find_documents

    return find_documents(paths)


def _input(text: Text) -> Input:
    return Input({"files": text.files}, 0, Files(text, ""))


def _output_folder(output: PathLike, data: Text) -> PartFolder:
    place = place_of(output)
    folder = PartFolder(
        str(place.resolve() if isinstance(place, Path) else place), secrets.token_hex(6)
    )
    if earlier := set(folder.earlier_parts()):
        for path, *_ in data.files:
            name = path.rpartition("/")[2]
            if name in earlier and same_file(place_of(path), place_of(f"{folder.folder}/{name}")):
                raise InputError(f"--output {shown(output)} holds inputs; choose another folder")
    return folder


def _stretch_bytes(text: Text, options: PredictionOptions) -> int:
    """A packed file goes whole to one lane. In shorter stretches the others would wait idle."""
    largest = max(range(len(text.files)), key=lambda number: text.files[number].size)
    stream = Stream(text, largest, options.encoding)
    is_whole = not stream.splits and stream.packing != "parquet"
    return max(options.part_size or 1 << 27, stream.size * is_whole)
