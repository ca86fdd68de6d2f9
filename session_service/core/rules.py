"""The rules of a session, as one function without I/O, clock or randomness."""

from collections.abc import Iterable

from session_service.core import attempts, calls, commands, deadlines, inputs, tasks
from session_service.core.fork import fork
from session_service.core.state import State
from session_service.core.step import Step, Witness, no_such_session
from session_service.core.turns import advance
from turnkeeper.settings import Settings


def decide(
    state: State,
    input: inputs.Input,
    settings: Settings,
    now: float,
    relayed: Iterable[str] = (),
    witness: Witness | None = None,
) -> Step:
    """Move the state on by one input, and return what to commit and what to do after that.

    The state is changed in place, so that a step costs the same however much is waiting.
    Whoever fails to commit the step must throw the state away. Refused leaves it untouched.
    """
    step = Step(state, settings, now, relayed)
    step.witness = witness
    if isinstance(input, inputs.Fork):
        fork(step, input)
        return step
    _take(step, input)
    advance(step)
    if step.records:
        status = state.status()
        for record in step.records:
            record.event.state = status
    return step


def _take(step: Step, input: inputs.Input) -> None:
    state = step.state
    match input:
        case inputs.Command():
            commands.obey(step, input)
        case inputs.Ready(number):
            if attempt := attempts.current(state, number):
                attempt.ready = True
        case inputs.Report(number, response):
            if attempt := attempts.current(state, number):
                attempts.report(step, attempt, response)
        case inputs.Broken(number, detail):
            if attempts.current(state, number):
                attempts.broken(step, detail)
        case inputs.Missed(number, detail, full):
            if attempts.current(state, number):
                attempts.missed(step, detail, full=full)
        case inputs.TaskEnded(call_id, result):
            if task := state.tasks.get(call_id):
                if result is None:
                    tasks.lose(step, task)
                else:
                    tasks.end(step, task, result)
        case inputs.ChildAnswered(call_id, output):
            if state.turn and (call := state.turn.calls.get(call_id)):
                calls.answer(step, call, output)
        case inputs.Tick():
            deadlines.tick(step)
        case inputs.Recover():
            attempts.recover(step)
            # Or a command could settle a wait that ran out while nobody held the session.
            deadlines.tick(step)
        case inputs.Leave():
            state.live.leaving = True
        case inputs.Delete():
            if not state.create_time:
                raise no_such_session()
            commands.stop(step)
            state.deleting = step.needs_snapshot = True
