"""A session's outbox, whose letters come late and twice."""

from collections import defaultdict, deque
from contextlib import suppress

from session_service.admission import fingerprint_of
from session_service.core import effects, inputs
from session_service.core.step import Refused
from session_service.errors import Unavailable
from turnkeeper.v1.message_pb2 import ToolOutput
from turnkeeper.v1.session_service_pb2 import StopRequest


class Post:
    def __init__(self, session):
        self._session, self._world = session, session.world
        self._lanes = defaultdict(deque)
        self._erasing = False

    def send(self, number, letter):
        if isinstance(letter, effects.Webhook):
            self._session.after(self._world.lag(), self._post_webhook, number, letter)
            return
        lane = self._lanes[letter.to]
        lane.append((number, letter))
        if len(lane) == 1:
            self._session.after(self._world.lag(), self._send_first, lane)

    def wind_up(self):
        if not self._erasing:
            self._erasing = True
            self._session.after(self._world.lag(), self._erase)

    def _post_webhook(self, number, webhook):
        world = self._world
        if not world.fault(0.1):
            world.oracle.posted(self._session.id, webhook)
            if not world.fault(0.1):
                self._delivered(number)
                return
        self._session.after(0.5, self._post_webhook, number, webhook)

    def _send_first(self, lane):
        session, world = self._session, self._world
        _, letter = lane[0]
        try:
            _deliver(world, letter)
        except Unavailable:
            session.after(0.2, self._send_first, lane)
            return
        except Refused as refusal:
            if isinstance(letter, effects.StartChild):
                output = ToolOutput(text=refusal.detail or "Refused.", is_error=True)
                session.take(inputs.ChildAnswered(letter.call_id, output))
        if world.fault(0.1):
            world.after(world.random.uniform(0, 3), _deliver_again, world, letter)
        session.after(world.lag(), self._settle_first, lane)

    def _settle_first(self, lane):
        self._delivered(lane.popleft()[0])
        if lane:
            self._send_first(lane)

    def _delivered(self, number):
        session = self._session
        session.commit(session.journal.delivery_of([number], session.state))

    def _erase(self):
        session, world = self._session, self._world
        children = world.store.children_of(session.id)
        if any(self._lanes.values()):
            session.after(0.1, self._erase)
        elif children:
            session.after(0.1, self._erase)
            for child in children:
                world.session(child).take(inputs.Delete())
        else:
            world.store.remove(session.id)
            world.oracle.erased(session.id)
            session.discard()


def _deliver(world, letter):
    session = world.session(letter.to)
    match letter:
        case effects.StartChild():
            command = inputs.Command(letter.request, letter.trace, letter.parent, letter.call_id)
        case effects.StopChild():
            command = inputs.Command(StopRequest(request_id=letter.request_id))
        case effects.AnswerParent():
            session.take(inputs.ChildAnswered(letter.call_id, letter.output))
            return
    session.command(command, fingerprint_of(command.request))


def _deliver_again(world, letter):
    world.seen["letter twice"] += 1
    with suppress(Refused):
        _deliver(world, letter)
