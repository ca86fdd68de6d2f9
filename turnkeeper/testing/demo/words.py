"""What the demo says. Each lesson asks first, then talks on to leave time for trying it."""

GREETING = (
    "The model here is **simulated** and follows a script; the services and tools are real. "
    "Type anything to begin a one-minute tour."
)

QUEUE = """\
### 1 of 5: Queue

**While I write, type another message and press Enter** (or use `/queue TEXT`).

It will not disturb this reply:

- It is stored before it is acknowledged, so even a crash cannot lose it.
- It waits in line, and gets a turn of its own as soon as this one ends.
- Until then you can take it back with `/withdraw`.

A session runs one turn at a time, whoever is sending. So nothing can land between a tool call \
and its result, which is how conversations with agents usually break.

If you have queued nothing, send anything to go on."""

AFTER_QUEUE = "If you sent that while I was writing, it waited in the queue for this turn."

STEER = """\
### 2 of 5: Steer

**Type `/steer be brief` now** (full screen: type the words, then Ctrl+T).

A steer does not wait for a new turn, and does not stop this one. It joins at my next round, \
right after the tool that I am about to run. Use it when the agent is on the right road and only \
needs a correction, such as "skip the tests" or "use the staging database".

Here is a slow tool, to give you time."""

NO_STEER = "No steer came this time. Send `steer` later to try again."

INTERRUPT = """\
### 3 of 5: Interrupt

**Cut me off with `/interrupt that will do`** (full screen: type the words, then Esc).

Otherwise I shall list the planets, at length:

1. **Mercury** goes round the Sun in 88 days, and has almost no air to keep its nights warm.
2. **Venus** is hotter still, under clouds of acid, and turns backwards, very slowly.
3. **Earth** is mostly sea, and is the only one known to have terminals on it.
4. **Mars** is red with rust, and has a volcano more than twice as high as Everest.
5. **Jupiter** outweighs all the others together, and has a storm wider than the Earth.
6. **Saturn** is less dense than water, and its rings are nearly all ice.
7. **Uranus** lies on its side, so each pole has 42 years of day and 42 of night.
8. **Neptune** was found by arithmetic, before anybody knew where to point a telescope.

You are very patient. Send anything to go on, or `interrupt` to try again."""

OFFER_APPROVAL = "Two lessons are left. **Send `save`** to see a tool that needs your approval."

APPROVAL = """\
### 4 of 5: Approve

This tool runs only if you allow it. **Answer `/approve` or `/deny`** (full screen: Ctrl+Y or \
Ctrl+N). The wait holds no agent, and would outlast a restart."""

BACKGROUND = """\
### 5 of 5: Background task

Now I set a timer, as a background task."""

WHILE_WAITING = (
    "It runs on after this turn ends, and you can keep talking. **Do nothing**, and its result "
    "will wake me."
)

MENU = """\
| Send | To try |
|---|---|
| `queue` | a message that waits for its own turn |
| `steer` | a correction that joins the running turn |
| `interrupt` | a message that ends the turn at once |
| `save` | a tool that needs approval |
| `timer` | a background task |

`/stop` (full screen: Ctrl+X) ends the turn, the queue and all tasks; your next message carries on \
with the history. `/quit` leaves.

For a real model, set `ANTHROPIC_API_KEY`, run `turnkeeper serve`, and open `turnkeeper chat` \
beside it."""

THE_END = "That was the tour."

ONLY_A_SCRIPT = "I am a simulated model, so I cannot really answer. Here is what I can show you:"

WITHOUT_TOOLS = """\
I am a simulated model, and this agent lacks the tour's tools, so all I can do is talk. While I \
do, you can try these:

- `/queue TEXT` waits for a turn of its own, after this one.
- `/steer TEXT` joins this turn at its next round, or else starts the next turn.
- `/interrupt TEXT` ends this turn at once and keeps what I have said so far.
- `/stop` ends the turn and drops all that waits."""
