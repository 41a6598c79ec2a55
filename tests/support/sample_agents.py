"""The programs of an imagined user, with which the samples in tests/stored were made.

A run holds digests of its tools, hooks, scorers and environments. So these must not be edited, and
must use nothing but the public API. Add new ones for a new format.
"""

import re

from agent_runtime import (
    Agent,
    Environment,
    FatalError,
    Image,
    Message,
    Model,
    Score,
    ScriptedModel,
    ToolCall,
    ToolContext,
    ToolUnavailableError,
    tool,
)
from agent_runtime.scorers import Judge

PRICES = {"input": 1, "output": 2}
TASKS = [
    {"id": "long", "prompt": "Do it all.", "target": "Done.", "subject": "größe"},
    {
        "id": "image",
        "prompt": ["What is this?", Image.from_bytes(b"\x89PNG", "image/png")],
        "target": "A dot.",
    },
    {
        "id": "scenario",
        "prompt": "Send it.",
        "script": {"state": {"sent": 0}},
        "expect": {"state": {"sent": 1}},
    },
    {"id": "outage", "prompt": "Look it up.", "target": "Done."},
]
CONVERSATION = [
    {"role": "user", "content": "One?"},
    {"role": "assistant", "content": "Heard One?"},
    {"role": "user", "content": "Two?"},
]


def jot(text):
    return ToolCall("jot", {"text": text})


SCRIPTS = {
    "Do it all.": [
        Message(
            "assistant", reasoning="Pages first.", tool_calls=(ToolCall("look_up", {"page": 1}),)
        ),
        [ToolCall("look_up", {"page": 2}), ToolCall("look_up", None, raw='{"page": ')],
        ToolCall("ask", {"task": "Help."}),
        "Done.",
    ],
    "Help.": ["Helped."],
    "What is this?": ["A line."],
    "Send it.": [ToolCall("send", {}), "Sent."],
    "Write a letter.": ["Dear all."],
    "Look it up.": [ToolCall("look_up", {"page": 3}), ToolCall("look_up", {"page": 1}), "Done."],
    # Since format 2
    "Plan a shelf.": [jot("oak"), jot("nails"), "Planned."],
    "Plan a stool.": [jot("ash"), "Planned."],
    "Plan a table.": [jot("elm"), jot("glue"), jot("wax"), "Planned."],
    "Plan a boat.": ["No."],
    "Refund me.": [
        ToolCall("refund", {"amount": 5}),
        ToolCall("refund", {"amount": 80}),
        "Refunded.",
    ],
    "Count.": [ToolCall("count", {}), "One.", ToolCall("count", {}), "Two."],
    "Ring them.": [ToolCall("ring", {}), "Rung."],
}


def scripted_model(requests=None, outage=None):
    """It notes each request as (prompt, turn) in `requests`, and fails at `outage`."""

    def reply(messages):
        prompt = next(message.text for message in messages if message.role == "user")
        turn = sum(message.role == "assistant" for message in messages)
        if requests is not None:
            requests.append((prompt, turn))
        return FatalError("Refused.") if (prompt, turn) == outage else SCRIPTS[prompt][turn]

    return ScriptedModel(reply, prices=PRICES, temperature=0.5)


@tool(cacheable=True)
def look_up(page: int) -> str:
    """Reads a page."""
    return f"Page {page}. " * 20


@tool(repeatable=False)
async def send(context: ToolContext) -> str:
    """Sends a letter."""
    context.state["sent"] = context.state.get("sent", 0) + 1
    return (await context.generate("Write a letter.")).text


def sample_agent(tool_cache, *, has_outage=False, requests=None):
    model = scripted_model(requests, ("Look it up.", 1) if has_outage else None)
    helper = Agent(model).as_tool("ask", description="Asks a helper.")
    return Agent(
        model,
        tools=[look_up, send, helper],
        system="Be brief.",
        keep_results=1,
        tool_cache=tool_cache,
    )


def brief(episode):
    return Score(float(episode.turns < 3), f"{episode.turns} turns")


def echo():
    return ScriptedModel(lambda messages: f"Heard {messages[-1].text}")


# Since format 2


class Workshop(Environment):
    uses_workspace = True

    def start(self):
        self.state["catalogue"] = "plank " * 3000  # large enough to be stored apart
        self.state["jotted"] = 0

    @tool
    def jot(self, text: str) -> str:
        """Adds a word to the plan, and gives the whole plan."""
        self.state["jotted"] += 1
        with open(self.workspace / "plan.txt", "a") as plan:
            plan.write(f"{text};")
        return (self.workspace / "plan.txt").read_text()

    def score(self, episode):
        return self.state["jotted"]


def _judge(reply, asked, **options):
    def noting(messages):
        asked.append(messages[1].text)
        return reply(messages[1].text)

    return Judge(ScriptedModel(noting, name="judge", prices=PRICES), **options)


def workshop_judges(asked):
    labels = {"thorough": "It named two things.", "hasty": "It named one thing."}
    criteria = [
        {"criterion": "Is short.", "weight": 3, "group": "style"},
        {"criterion": "Names a price.", "weight": 1, "group": "facts"},
    ]

    def label(request):
        return f"I read it.\nTURNS: 1\nLABEL: {'hasty' if 'stool' in request else 'thorough'}"

    def verdict(request):
        return f"I read it.\nMET: {'no' if 'Names a price.' in request else 'yes'}"

    return {
        "manner": _judge(label, asked, rubric="How did it plan?", labels=labels),
        "quality": _judge(verdict, asked, rubric="Check the plan.", criteria=criteria),
    }


def grading_judge(grade, asked, *, fails_on=None):
    def reply(request):
        if fails_on and fails_on in request:
            return FatalError("No key.", kind="auth")
        return re.search(r"VERDICT-\w+:", request)[0] + f" {grade}"

    return {"grade": _judge(reply, asked, rubric=f"Give it {grade}.")}


@tool(needs_approval=True)
def refund(amount: int, context: ToolContext) -> str:
    """Pays money back."""
    context.state["paid"] = context.state.get("paid", 0) + amount
    return f"Paid {context.state['paid']} in all."


@tool
def ring(context: ToolContext) -> str:
    """Rings the warehouse."""
    if not context.deps["is_open"]:
        raise ToolUnavailableError("The line is dead.")
    return "They answered."


def no_ringing(request, context):
    request.withhold("ring")


def clerk(model, store=None):
    return Agent(model, tools=[refund, ring], before_request=no_ringing, store=store)


class Counter(Environment):
    """Its attribute is not stored, so it is lost."""

    def start(self):
        self.total = 0

    @tool
    def count(self) -> int:
        """Counts one up."""
        self.total += 1
        return self.total


class SnapshotCounter(Counter):
    def snapshot(self):
        return {"total": self.total}

    def restore(self, value):
        self.total = value["total"]


class ReplayedCounter(Counter):
    replayable = True

    def respond(self, context):
        if self.total == 2:
            context.end()
        return "Again." if self.total < 2 else None

    def score(self, episode):
        return self.total


def with_mark(call, result, context):
    return f"{result.text}!"


def counter(environment, model, store):
    return Agent(model, environment=environment, after_call=with_mark, store=store)


@tool
def double(number: int) -> int:
    """Doubles a number."""
    return 2 * number


def doubler(url):
    model = Model(
        "anthropic:claude-sonnet-5-5", base_url=url, api_key="unused", prices=PRICES, max_tokens=200
    )
    return Agent(model, tools=[double])
