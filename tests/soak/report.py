"""A soak's results, in words."""

from collections import Counter
from statistics import median

from tests.soak.audit import own_events
from turnkeeper.v1.event_pb2 import EndReason, ToolStatus

EXAMPLES = 5


def tally(evidence):
    """What the load came to, by topic."""
    turns, tools, results = Counter(), Counter(), Counter()
    for file in evidence.sessions.values():
        for ended in own_events(file, "turn_ended"):
            turns[EndReason.Name(ended.reason).removeprefix("END_REASON_")] += 1
        for reply in own_events(file, "assistant_message"):
            tools.update(call.name for call in reply.tool_calls)
        for finished in own_events(file, "tool_finished"):
            results[ToolStatus.Name(finished.status).removeprefix("TOOL_STATUS_")] += 1
    return {
        "faults": evidence.faults,
        "commands": evidence.commands,
        "turns": turns,
        "tool calls": tools,
        "results": results,
    }


def report(plan, evidence, findings):
    yield (
        f"{'PostgreSQL' if plan.store else 'SQLite'}, {plan.replicas} session service(s), "
        f"{plan.agents} agent service(s), {plan.users} sessions at once, seed {plan.seed}, "
        f"limits.dead_peer_seconds = {plan.dead_peer:g} (the default is 10)"
    )
    for topic, counts in tally(evidence).items():
        parts = "; ".join(f"{name} {count}" for name, count in sorted(counts.items()))
        yield f"{counts.total()} {topic}: {parts}"
    yield (
        f"{len(evidence.sessions)} sessions, {evidence.effects.total()} side effects, "
        f"{len(evidence.webhooks)} webhooks, {evidence.resubscriptions} tries to resume by cursor"
    )
    yield "Seconds until a held turn asks the model again (median, longest, count):"
    for name, seconds in sorted(evidence.resumes.items()):
        yield f"  {name}: {median(seconds):.2f}, {max(seconds):.2f}, {len(seconds)}"
    for kind, found in findings.items():
        yield f"{len(found)} {kind}"
        yield from (f"  {words}" for words in found[:EXAMPLES])
