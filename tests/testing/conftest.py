import anthropic
import pytest


@pytest.fixture(scope="module")
def module_sdk(module_simulated_model):
    model = module_simulated_model
    with anthropic.Anthropic(base_url=model.url, api_key=model.api_key, max_retries=0) as client:
        yield client


@pytest.fixture
def sdk(module_sdk, simulated_model):
    return module_sdk


@pytest.fixture
def create(sdk):
    """Sends the messages through the SDK, and gives the whole reply."""

    def create(*messages, model="claude-sonnet-5-6", betas="", **fields):
        with sdk.messages.stream(
            model=model,
            max_tokens=2000,
            messages=list(messages),
            extra_body=fields,
            extra_headers={"anthropic-beta": betas} if betas else {},
        ) as stream:
            return stream.get_final_message()

    return create


@pytest.fixture
def rejected(create, simulated_model):
    """Sends a request that must get a 400, and gives the error's words."""

    def rejected(*messages, **fields):
        with pytest.raises(anthropic.BadRequestError) as caught:
            create(*messages, **fields)
        assert caught.value.type == "invalid_request_error"
        [rejection] = simulated_model.take_rejections()
        assert rejection.message == caught.value.api_message
        return rejection.message

    return rejected
