"""One invalid item in a conversation must not make later requests fail."""

import base64

import pytest

from muntin.core.models.conversation import UserMessage
from muntin.core.protocol.events import ImageAttachment
from tests.fakes.images import make_image_bytes
from tests.fakes.provider import make_error_response, make_text_response, make_tool_call_response
from tests.fakes.validation import list_request_images


def make_png(*arguments, **options):
    return ImageAttachment("image/png", make_image_bytes(*arguments, **options))


def list_sent_image_bytes(conversation):
    return [base64.b64decode(data) for _, data in list_request_images(conversation.provider.requests[-1])]


async def test_oversized_and_mislabeled_images_are_normalized(conversation):
    images = make_png((128, 9000)), make_png(image_format="WEBP"), make_png((900, 900), is_noise=True)
    await conversation.request_reply("look", "claude/small", images=images)

    assert [len(data) <= 700_000 for data in list_sent_image_bytes(conversation)] == [True] * 3
    assert len(conversation.provider.requests) == 1


async def test_truncated_image_is_omitted_with_one_warning(conversation):
    valid_image = make_png((64, 64), is_noise=True)
    truncated_image = ImageAttachment("image/png", valid_image.data[:2000])
    await conversation.request_reply("look", images=(truncated_image, valid_image))
    await conversation.request_reply("again")

    assert list_sent_image_bytes(conversation) == [valid_image.data]
    assert "cannot be decoded" in conversation.provider.requests[-1].text
    assert len(conversation.get_progress_messages("warning")) == 1


@pytest.mark.parametrize(
    "error_message",
    [
        "You uploaded an unsupported image. Please make sure your image has one of the following formats",
        "Invalid image_url in messages[0]",
        "Could not process image",
    ],
)
async def test_image_rejected_by_provider_is_the_only_one_omitted(conversation, error_message):
    first_image, rejected_image, last_image = (make_png(color=color) for color in ("red", "blue", "green"))

    def reject_one_image(request):
        is_rejected = base64.b64encode(rejected_image.data) in request.raw
        return make_error_response(400, error_message) if is_rejected else make_text_response("seen")

    conversation.provider.add_responses("look", reject_one_image)
    await conversation.request_reply("look", images=(first_image, rejected_image, last_image))
    request_count = len(conversation.provider.requests)
    await conversation.request_reply("look again")

    assert len(conversation.provider.requests) == request_count + 1
    assert list_sent_image_bytes(conversation) == [first_image.data, last_image.data]
    assert conversation.model_catalog.resolve_model("lab/small").supports_images


async def test_old_images_are_evicted_in_batches(conversation):
    images = [make_png(color=(index, 0, 0)) for index in range(13)]
    sent_counts = []
    for image in images:
        await conversation.request_reply("look", images=(image,))
        sent_counts.append(len(list_sent_image_bytes(conversation)))

    assert sent_counts == [1, 2, 3, 4, 5, 6, 7, 8, 5, 6, 7, 8, 5]
    assert list_sent_image_bytes(conversation) == [image.data for image in images[-5:]]


async def test_request_never_has_more_than_twenty_images(conversation):
    images = tuple(make_png((2100, 8), (index, 0, 0)) for index in range(21))
    await conversation.request_reply("look", "claude/small", images=images)

    assert len(list_sent_image_bytes(conversation)) == 20
    assert "An image is omitted" in conversation.provider.requests[-1].text


async def test_history_from_another_model_is_valid_for_mistral(conversation):
    conversation.provider.add_responses("go", make_tool_call_response("read", path="a.png"))
    await conversation.request_reply("go")
    await conversation.request_reply(None, images=(make_png(),))
    conversation.messages[-1] = UserMessage("typed during the call")

    assert (await conversation.request_reply("and more", "lab/mistral-large")).text == "ok"
    roles = [message.role for message in conversation.provider.requests[-1].wire_messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


async def test_prefix_bound_thinking_is_replayed_only_after_unchanged_prefix(conversation):
    async def list_replayed_thinking(text):
        conversation.provider.add_responses(text, make_text_response("done", thinking=f"about {text}"))
        await conversation.request_reply(text, "claude/claude-opus-5-5", "high")
        return [
            message.thinking for message in conversation.provider.requests[-1].messages if message.thinking
        ]

    await list_replayed_thinking("first")
    assert await list_replayed_thinking("second") == ["about first"]
    conversation.messages[0] = UserMessage("a summary")
    assert await list_replayed_thinking("third") == []
    assert await list_replayed_thinking("fourth") == ["about third"]
    assert len(conversation.provider.requests) == 4


async def test_rejected_thinking_is_not_replayed_in_later_requests(conversation):
    def reject_thinking(request):
        is_rejected = "old thought" in request.text
        return make_error_response(400, "Invalid `signature`") if is_rejected else make_text_response("ok")

    conversation.provider.add_responses("first", make_text_response("done", thinking="old thought"))
    conversation.provider.add_responses("next", reject_thinking)
    for text in ("first", "next", "next"):
        await conversation.request_reply(text, "claude/small", "high")

    assert len(conversation.provider.requests) == 4
