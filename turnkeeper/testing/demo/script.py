"""The demo's model. It keeps no state: the history says how far the tour has come."""

import re
from dataclasses import dataclass

from turnkeeper.testing.api.body import text_of
from turnkeeper.testing.demo import words
from turnkeeper.testing.replies import Call, Reply, Thinking
from turnkeeper.testing.request import Request, ToolResult

SECONDS_PER_WORD = 0.075
SLOW_JOB_SECONDS = 4
TIMER_SECONDS = 6

# The agent service puts a line in square brackets before whatever the user did not type.
_NOTE = re.compile(r"\[(Your reply above|The result of a background|From |Continue)[^\n]*\]\n?")

Parts = list[str | Call | Thinking]


@dataclass
class News:
    """What has happened since the model last spoke."""

    typed: str = ""
    cut_off: bool = False
    task_result: str = ""


def demo_script(request: Request, pace: float = SECONDS_PER_WORD) -> Reply:
    news = _read_news(request)
    if request.tool_results and not news.cut_off:
        parts = _next_round(request, news, request.tool_results[0])
    elif "local_time" in request.tool_names and "time" in news.typed.lower():
        # The client tool of the examples in other languages.
        parts = ["I will ask your computer.", Call("local_time")]
    elif "count_words" not in request.tool_names:
        parts = [f"You said {_quote(news.typed)}.", words.WITHOUT_TOOLS]
    else:
        parts = _new_turn(request, news)
    paragraphs = [part for part in parts if isinstance(part, str)]
    return Reply(
        *(part for part in parts if isinstance(part, Thinking)),
        "\n\n".join(paragraphs),
        *(part for part in parts if isinstance(part, Call)),
        pace=pace,
    )


def _read_news(request: Request) -> News:
    news = News()
    typed = []
    for block in request.messages[-1]["content"]:
        text = text_of([block])
        note = _NOTE.match(text)
        rest = text[note.end() :] if note else text
        if note and "background" in note[1]:
            news.task_result = rest.splitlines()[-1]
        else:
            typed.append(rest)
        news.cut_off |= bool(note and "reply" in note[1])
    news.typed = " ".join(filter(None, typed))
    # These tools do not fail, so an error beside new words means that their turn was ended.
    failed = any(result.is_error and result.name != "save_note" for result in request.tool_results)
    news.cut_off |= failed and bool(news.typed)
    return news


def _new_turn(request: Request, news: News) -> Parts:
    opening = _acknowledge(request, news)
    if not news.typed and news.task_result:
        return [*opening, words.THE_END, words.MENU]
    if not news.cut_off:
        opening.append(f"You said {_quote(news.typed)}.")
    count: Parts = ["First I run a tool on that.", Call("count_words", {"text": news.typed[:1000]})]
    if not _has_said(request, words.QUEUE):
        return [Thinking("A newcomer. I will start with a tool."), *opening, *count]
    if lesson := _lesson_named(news.typed.strip("`.! ").lower()):
        return [*opening, *lesson]
    if not _has_said(request, words.STEER):
        return [*opening, *([] if news.cut_off else [words.AFTER_QUEUE]), *_lesson_named("steer")]
    if not _has_said(request, words.INTERRUPT) and not news.cut_off:
        return [*opening, words.INTERRUPT]
    if not _has_said(request, words.APPROVAL) and not _has_said(request, words.OFFER_APPROVAL):
        return [*opening, words.OFFER_APPROVAL]
    return [*opening, *count]


def _next_round(request: Request, news: News, result: ToolResult) -> Parts:
    parts = _acknowledge(request, news)
    if news.typed and not result.is_error:
        parts.append(f"**Your steer arrived** in the middle of this turn: {_quote(news.typed)}.")
    elif news.typed:
        parts.append(f"You said {_quote(news.typed)}.")
    if result.name == "slow_job":
        if not news.typed:
            parts.append(words.NO_STEER)
        return [*parts, words.MENU if _has_said(request, words.INTERRUPT) else words.INTERRUPT]
    if result.name == "save_note":
        verdict = "**Not approved**, so it never ran" if result.is_error else "**Approved**"
        return [*parts, f"{verdict}: {_quote(result.text)}.", *_lesson_named("timer")]
    if result.name == "timer":
        return [*parts, words.MENU if result.is_error or news.task_result else words.WHILE_WAITING]
    parts.append(f"The tool answered {_quote(result.text)}.")
    if result.name != "count_words":
        return parts
    if not _has_said(request, words.QUEUE):
        return [*parts, words.QUEUE]
    return [*parts, words.ONLY_A_SCRIPT, words.MENU]


def _acknowledge(request: Request, news: News) -> Parts:
    parts: Parts = []
    if news.cut_off:
        last_words = " ".join("".join(request.texts("assistant")[-1:]).split()[-5:])
        parts.append(
            f"**You cut me off** after {_quote(last_words)}. I still have all I said up to there, "
            f"and your new message: {_quote(news.typed)}."
        )
    if news.task_result:
        parts.append(f"**The background task reported back**: {_quote(news.task_result)}.")
    return parts


def _lesson_named(name: str) -> Parts:
    lessons: dict[str, Parts] = {
        "queue": [words.QUEUE],
        "steer": [words.STEER, Call("slow_job", {"seconds": SLOW_JOB_SECONDS})],
        "interrupt": [words.INTERRUPT],
        "save": [words.APPROVAL, Call("save_note", {"text": "I took the tour."})],
        "timer": [words.BACKGROUND, Call("timer", {"seconds": TIMER_SECONDS})],
    }
    return lessons.get(name, [])


def _has_said(request: Request, passage: str) -> bool:
    first_line = passage.partition("\n")[0]
    return any(first_line in text for text in request.texts("assistant"))


def _quote(text: str) -> str:
    """As a code span, so that nothing in it is read as Markdown."""
    line = " ".join(text[:400].replace("`", "'").split()) or "nothing"
    return f"`{line[:80]}...`" if len(line) > 80 else f"`{line}`"
