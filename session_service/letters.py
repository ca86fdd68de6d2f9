"""Both ends of ReplicaService, which carries letters to sessions of other replicas."""

from collections.abc import Awaitable, Callable

import grpc
import msgspec

from session_service import codec
from session_service.core.effects import SessionLetter, Webhook
from session_service.core.step import Refused
from session_service.errors import Unavailable
from session_service.peers import OWNER_IS_GONE, Peers
from session_service.store.interface import Elsewhere
from turnkeeper.replica.v1.replica_service_pb2 import DESCRIPTOR, DeliverRequest, DeliverResponse
from turnkeeper.security import Context
from turnkeeper.v1.session_service_pb2 import Refusal

SERVICE = DESCRIPTOR.services_by_name["ReplicaService"].full_name

Receive = Callable[[str, SessionLetter], Awaitable[None]]


async def send(peers: Peers, place: Elsewhere, letter: SessionLetter) -> None:
    """Raises Refused or Unavailable, as a delivery within this process does."""
    if not place.owner:
        raise place
    request = DeliverRequest(namespace=place.key.namespace, letter=codec.encode(letter))
    try:
        with peers.calling(place.key, place.owner):
            channel = await peers.connected(place.owner)
            deliver = channel.unary_unary(
                f"/{SERVICE}/Deliver", DeliverRequest.SerializeToString, DeliverResponse.FromString
            )
            response = await deliver(request, metadata=peers.security.peer_metadata())
    except grpc.aio.AioRpcError:
        raise Unavailable(OWNER_IS_GONE) from None
    if response.HasField("refusal"):
        raise Refused(response.refusal.reason, response.refusal.detail)


def serve(server: grpc.aio.Server, peers: Peers, receive: Receive) -> None:
    async def deliver(request: DeliverRequest, context: Context) -> DeliverResponse:
        await peers.security.require_secret(context)
        letter = _letter_in(request)
        if letter is None:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "That is no session's letter.")
        try:
            await receive(request.namespace, letter)
        except Refused as refused:
            return DeliverResponse(refusal=Refusal(reason=refused.reason, detail=refused.detail))
        except Unavailable as error:
            if isinstance(error, Elsewhere):
                peers.forget(error.key)
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        return DeliverResponse()

    handler = grpc.unary_unary_rpc_method_handler(
        deliver, DeliverRequest.FromString, DeliverResponse.SerializeToString
    )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(SERVICE, {"Deliver": handler})]
    )


def _letter_in(request: DeliverRequest) -> SessionLetter | None:
    try:
        letter = codec.decode_letter(request.letter)
    except msgspec.DecodeError:
        return None
    return None if isinstance(letter, Webhook) else letter
