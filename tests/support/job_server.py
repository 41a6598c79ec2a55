"""A loopback server with OpenAI's and Anthropic's batch APIs, as their documents describe them.

A job moves one state on each time that it is looked at, unless its state is in `holds`.
"""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from tests.support.fake_server import ServerInThread, chat

INPUT_TOKENS = 1000
OUTPUT_TOKENS = 100
PATHS = {
    "openai": ["validating", "in_progress", "finalizing", "completed"],
    "anthropic": ["in_progress", "ended"],
}
ENDED = ("completed", "failed", "expired", "cancelled", "ended")


def history(body):
    """The first prompt, and the tools' results."""
    items = body.get("messages") or body["input"]
    first = next(item for item in items if item.get("role") == "user")["content"]
    results = [item["output"] for item in items if item.get("type") == "function_call_output"]
    for item in items:
        if item.get("role") == "tool":
            results.append(item["content"])
        elif isinstance(item.get("content"), list):
            results += [part["content"] for part in item["content"] if "tool_use_id" in part]
    return _text(first), [_text(result) for result in results]


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def doubling(body):
    """For "N TIMES", it has N doubled so many times, and answers with the result."""
    prompt, results = history(body)
    number, times = prompt.split()
    latest = results[-1] if results else number
    return latest if len(results) == int(times) else [("double", {"number": int(latest)})]


def reply_to(path, body, said):
    """`said` is a text, or a list of calls as (name, arguments)."""
    turn = len(history(body)[1])
    text = said if isinstance(said, str) else None
    calls = [] if text is not None else said
    calls = [(f"call_{turn}_{n}", *call) for n, call in enumerate(calls)]
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    if path.endswith("completions"):
        return chat(text, [call[1:] for call in calls], usage=tuple(usage.values()))
    if path.endswith("messages"):
        blocks = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        return {
            "type": "message",
            "role": "assistant",
            "content": blocks or [{"type": "text", "text": text}],
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": usage,
        }
    items = [
        {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments in calls
    ]
    content = [{"type": "output_text", "text": text}]
    items = items or [{"type": "message", "role": "assistant", "content": content}]
    return {"object": "response", "status": "completed", "output": items, "usage": usage}


def refusal(status, kind, message="No."):
    body = {"type": "error", "error": {"type": kind, "code": kind, "message": message}}
    return web.json_response(body, status=status)


@dataclass
class Job:
    id: str
    provider: str
    path: str
    requests: dict  # bodies by custom id
    created_at: int
    status: str
    fields: dict = field(default_factory=dict)
    fates: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)  # (is a reply, the line)


class JobServer(ServerInThread):
    """`fate` gives each request's: ok, expired, missing, or an error as (status, type, message).

    `hooks` are async functions by moment. A response that one returns takes the usual one's place.
    """

    def __init__(self, model=doubling):
        self.model = model
        self.fate = lambda body: "ok"
        self.validate = lambda job: []  # OpenAI's errors, with which a job fails
        self.holds = set()
        self.hooks = {}
        self.jobs = {}
        self.files = {}
        self.billed = Counter()  # by the prompt and the number of results
        self.live = []
        self.sizes = []  # of each job, in bytes
        self.keys = set()
        self._uploads = 0

    @property
    def job_sizes(self):
        return [len(job.requests) for job in self.jobs.values()]

    async def _start(self):
        app = web.Application(client_max_size=2**29)
        for base in ("/v1/batches", "/v1/messages/batches"):
            app.router.add_post(base, self._create)
            app.router.add_get(base, self._list)
            app.router.add_get(base + "/{id}", self._retrieve)
            app.router.add_post(base + "/{id}/cancel", self._cancel)
        app.router.add_get("/v1/messages/batches/{id}/results", self._results)
        app.router.add_post("/v1/files", self._upload)
        app.router.add_delete("/v1/files/{id}", self._delete)
        app.router.add_get("/v1/files/{id}/content", self._results)
        for path in ("responses", "chat/completions", "messages"):
            app.router.add_post(f"/v1/{path}", self._answer_live)
        await self._serve(app, shutdown_timeout=0.1, access_log=None)

    async def _at(self, moment, request):
        self.keys.add(request.headers.get("x-api-key") or request.headers.get("authorization"))
        return await self.hooks[moment](request) if moment in self.hooks else None

    def _bill(self, path, body):
        prompt, results = history(body)
        self.billed[prompt, len(results)] += 1
        return reply_to(path, body, self.model(body))

    async def _answer_live(self, request):
        body = await request.json()
        self.live.append(body)
        return web.json_response(self._bill(request.path, body))

    async def _upload(self, request):
        form = await request.post()
        assert form["purpose"] == "batch" and form["file"].filename.endswith(".jsonl")
        self._uploads += 1
        id = f"file-in{self._uploads}"
        with form["file"].file as file:
            self.files[id] = file.read()
        return await self._at("uploaded", request) or web.json_response({"id": id})

    async def _delete(self, request):
        self.files.pop(request.match_info["id"], None)
        return web.json_response({"deleted": True})

    async def _create(self, request):
        data = await request.read()
        if (response := await self._at("creating", request)) is not None:
            return response
        fields = json.loads(data)
        if "messages" in request.path:
            entries = fields.pop("requests")
            job = self.add_job("anthropic", "/v1/messages", entries, "params")
        else:
            assert fields["completion_window"] == "24h"
            data = self.files[fields["input_file_id"]]
            entries = [json.loads(line) for line in data.splitlines()]
            assert {(it["method"], it["url"]) for it in entries} == {("POST", fields["endpoint"])}
            assert len({it["body"]["model"] for it in entries}) == 1
            job = self.add_job("openai", fields["endpoint"], entries, "body")
        job.fields = fields
        self.sizes.append(len(data))
        response = await self._at("created", request)
        return web.json_response(self._shown(job)) if response is None else response

    def add_job(self, provider, path, entries, key):
        requests = {entry["custom_id"]: entry[key] for entry in entries}
        assert len(requests) == len(entries) > 0
        assert all(re.fullmatch("[A-Za-z0-9_-]{1,64}", id) for id in requests)
        assert not any(body.keys() & {"stream", "stream_options"} for body in requests.values())
        id = f"batch_{len(self.jobs) + 1}"
        # Its clock is far from the client's.
        self.jobs[id] = Job(id, provider, path, requests, 1_000_000_000, PATHS[provider][0])
        return self.jobs[id]

    async def _list(self, request):
        provider = "anthropic" if "messages" in request.path else "openai"
        jobs = [job for job in reversed(self.jobs.values()) if job.provider == provider]
        if after := request.query.get("after") or request.query.get("after_id"):
            jobs = jobs[jobs.index(self.jobs[after]) + 1 :]
        limit = int(request.query["limit"])
        page = jobs[: min(limit, 2)]
        if limit > 1 and provider == "anthropic":  # whose jobs may be watched through the list
            for job in page:
                self._advance(job)
        ends = {"first_id": page[0].id, "last_id": page[-1].id} if page else {}
        shown = [self._shown(job) for job in page]
        return web.json_response({"data": shown, "has_more": len(jobs) > len(page), **ends})

    async def _retrieve(self, request):
        job = self.jobs.get(request.match_info["id"])
        if job is None:
            return refusal(404, "not_found_error")
        if (response := await self._at(job.status, request)) is not None:
            return response
        self._advance(job)
        if job.status in ENDED:
            await self._at(job.status, request)
        return web.json_response(self._shown(job))

    async def _cancel(self, request):
        job = self.jobs[request.match_info["id"]]
        self.cancel(job)
        return web.json_response(self._shown(job))

    def cancel(self, job):
        job.status = "cancelling" if job.provider == "openai" else "canceling"
        job.fields["cancel_initiated_at"] = "2001-09-09T01:46:40Z"

    def _advance(self, job):
        if job.status in ENDED or job.status in self.holds:
            return
        path = PATHS[job.provider]
        if job.status == "validating" and (errors := self.validate(job)):
            job.status = "failed"
            job.fields["errors"] = {"object": "list", "data": errors}
        elif job.status in path[:-2]:
            job.status = path[path.index(job.status) + 1]
        else:
            self._end(job)

    def _end(self, job):
        """A job that is cancelled has finished every other request."""
        was_cancelled = job.status.startswith("cancel")
        for place, (id, body) in enumerate(job.requests.items()):
            fate = job.fates[id] = "canceled" if was_cancelled and place % 2 else self.fate(body)
            reply = self._bill(job.path, body) if fate == "ok" else None
            line = (_openai_line if job.provider == "openai" else _anthropic_line)(fate, reply)
            if fate != "missing":
                text = json.dumps({"custom_id": id, **line}, ensure_ascii=False)
                job.lines.append((fate == "ok", text))
        random.Random(job.id).shuffle(job.lines)
        job.status = "expired" if "expired" in job.fates.values() else "completed"
        if was_cancelled:
            job.status = "cancelled"
        if job.provider == "anthropic":
            job.status = "ended"

    def _shown(self, job):
        fates = Counter(fate if isinstance(fate, str) else "errored" for fate in job.fates.values())
        if job.provider == "anthropic":
            counts = {
                "processing": len(job.requests) - len(job.fates),
                "succeeded": fates["ok"],
                "errored": fates["errored"] + fates["missing"],
                "canceled": fates["canceled"],
                "expired": fates["expired"],
            }
            return job.fields | {
                "id": job.id,
                "type": "message_batch",
                "created_at": datetime.fromtimestamp(job.created_at, UTC).isoformat(),
                "processing_status": job.status,
                "request_counts": counts,
                "results_url": f"{self.url}/messages/batches/{job.id}/results"
                if job.fates
                else None,
            }
        total = 0 if job.status in ("validating", "failed") else len(job.requests)
        failed = len(job.fates) - fates["ok"]
        return job.fields | {
            "id": job.id,
            "object": "batch",
            "created_at": job.created_at,
            "status": job.status,
            "request_counts": {"total": total, "completed": fates["ok"], "failed": failed},
            "output_file_id": f"out-{job.id}" if fates["ok"] else None,
            "error_file_id": f"err-{job.id}" if failed else None,
        }

    async def _results(self, request):
        kind, _, id = request.match_info["id"].rpartition("-")
        wanted = {"out": [True], "err": [False], "": [True, False]}[kind]
        data = "".join(f"{line}\n" for ok, line in self.jobs[id].lines if ok in wanted).encode()
        response = web.StreamResponse()
        response.content_length = len(data)
        await response.prepare(request)
        await response.write(data[: len(data) // 2])
        if await self._at("downloading", request) is None:
            await response.write(data[len(data) // 2 :])
        elif request.transport:
            request.transport.abort()
        return response


def _openai_line(fate, reply):
    if isinstance(fate, tuple):
        status, kind, message = fate
        body = {"error": {"type": kind, "message": message}}
        return {"response": {"status_code": status, "body": body}, "error": None}
    if reply:
        return {"response": {"status_code": 200, "body": reply}, "error": None}
    code = "batch_expired" if fate == "expired" else "batch_cancelled"
    return {"response": None, "error": {"code": code, "message": "It was not run."}}


def _anthropic_line(fate, reply):
    if isinstance(fate, tuple):
        _, kind, message = fate
        error = {"type": "error", "error": {"type": kind, "message": message}}
        return {"result": {"type": "errored", "error": error}}
    return {"result": {"type": "succeeded", "message": reply} if reply else {"type": fate}}
