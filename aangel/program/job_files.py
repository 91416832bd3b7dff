"""A job's files as one lane can reach them: by itself, or through the client."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aangel.base import urls
from aangel.base.threads import Compute
from aangel.data.files import File, is_reachable
from aangel.data.stamps import file_checksum, stamp
from aangel.data.text import Text
from aangel.program.dataset import Ask
from aangel.ps.keyspace import checked


class ClientsText(Text):
    """Files that this host does not have. For threads, not the loop."""

    def __init__(self, files: list[Any], fetch: Callable[[Any], asyncio.Future[Any]]) -> None:
        super().__init__(files)
        self._fetch, self._loop = fetch, asyncio.get_running_loop()

    def fill(self, spans: Sequence[Sequence[int]], room: memoryview) -> None:
        async def fetch() -> Any:
            return (await self._fetch(spans))[0]

        text = asyncio.run_coroutine_threadsafe(fetch(), self._loop).result()
        room[:] = checked(text, np.uint8, (len(room),)).data


async def text_of(name: str, described: dict[str, Any], compute: Compute, ask_client: Ask) -> Text:
    files = [File(*file) for file in described["files"]]
    first_url = next((file for file in files if urls.is_url(file.path)), None)
    here = not first_url or await compute(is_reachable, first_url)
    for number, theirs in enumerate(described.get("stamps", ())):
        if here and not urls.is_url(files[number].path):
            original = functools.partial(ask_client, "files", name, "checksum", number)
            here = await _is_copy(files[number], theirs, compute, original)
    return Text(files) if here else ClientsText(files, functools.partial(ask_client, "fetch", name))


async def _is_copy(file: File, theirs: Any, compute: Compute, original: Ask) -> bool:
    """Samples miss small edits, so a copy with another time of change is compared in full."""
    ours = await compute(stamp, file.path, file.size)
    if not ours or not theirs or ours[0] != theirs[0]:
        return False
    if ours[1] == theirs[1]:
        return True
    checksum = original()
    return bool(await compute.to_the_end(file_checksum, file.path, *ours) == await checksum)
