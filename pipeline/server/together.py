"""Short predictions that arrive at the same moment are worked out as one batch.

The kernels take little longer for thirty histories than for one, and far less than a hop to a
thread, so the batch runs on the event loop.
"""

import asyncio
from typing import Any

from spectrail.models.answers import next_json, next_of_each
from spectrail.server.questions import MOST_TOP, PredictQuestion


class Together:
    def __init__(self) -> None:
        self._waiting: dict[Any, list[tuple[list[int], asyncio.Future]]] = {}  # by model

    async def predict(self, model: Any, question: PredictQuestion) -> dict[str, Any]:
        codes, loop = model.shared.book.codes(question.history), asyncio.get_running_loop()
        waiting, future = self._waiting.setdefault(model, []), loop.create_future()
        waiting.append((codes, future))
        if len(waiting) == 1:
            loop.call_soon(self._work, model)
        return next_json(await future, question.top or MOST_TOP)

    def _work(self, model: Any) -> None:
        waiting = [each for each in self._waiting.pop(model, []) if not each[1].cancelled()]
        try:
            answers = next_of_each(model, [codes for codes, _ in waiting]) if waiting else []
        except Exception as error:  # or its requests would wait for ever
            for _, future in waiting:
                future.set_exception(error)
        else:
            for (_, future), chances in zip(waiting, answers, strict=True):
                future.set_result(chances)
