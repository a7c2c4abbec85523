import pytest

from muntin.core.channels import connection, rate_limiter
from muntin.core.channels.adapters import whatsapp as whatsapp_adapter
from muntin.core.protocol.channels import AddChannel, AdmitContact, AwaitChannel
from tests.fakes import slack as fake_slack
from tests.fakes import telegram as fake_telegram
from tests.fakes.whatsapp import FakeWhatsApp

TOKENS = {
    "telegram": (fake_telegram.TOKEN,),
    "slack": (fake_slack.BOT_TOKEN, fake_slack.APP_TOKEN),
    "whatsapp": (),
}


@pytest.fixture(autouse=True)
def fast_backoff(monkeypatch):
    """Shorten the backoff delays to hundredths of a second, and disable send rate limiting."""
    monkeypatch.setattr(rate_limiter.iter_backoff_delays, "__defaults__", (0.01, 0.08))
    monkeypatch.setattr(connection, "SEND_BURST_SIZE", 1000)


@pytest.fixture
async def telegram():
    async with fake_telegram.FakeTelegram() as service:
        yield service


@pytest.fixture
async def slack():
    async with fake_slack.FakeSlack() as service:
        yield service


@pytest.fixture
async def whatsapp(monkeypatch):
    async with FakeWhatsApp() as service:
        monkeypatch.setattr(whatsapp_adapter, "DEVICE_COMMAND", service.command)
        yield service


@pytest.fixture
def connect_channel(stopped_gateway):
    """A function that adds a fake `service` as a channel, waits for the result, and admits `admitted_ids`."""

    async def connect_channel(service, *admitted_ids, account=None, tokens=None):
        channel_name = type(service).__name__.removeprefix("Fake").lower()
        info = await stopped_gateway.send_request(
            AddChannel(channel_name, tokens or TOKENS[channel_name], account, getattr(service, "url", None))
        )
        while info.state == "connecting":
            info = await stopped_gateway.send_request(AwaitChannel(info))
        for sender_id in admitted_ids:
            await stopped_gateway.send_request(AdmitContact(f"{channel_name}:{sender_id}", account))
        return info

    return connect_channel


@pytest.fixture
async def bot(telegram, gateway, connect_channel):
    """Telegram, connected, with 1001 as the owner and 2002 and 3003 admitted."""
    gateway.write_config('owner = ["telegram:1001"]')
    await connect_channel(telegram, 2002, 3003)
    return telegram


@pytest.fixture
def read_stored_bytes(home):
    """A function that returns the bytes of every file under `directory`, by default the whole home."""
    return lambda directory=home.data_directory: b"".join(
        file.read_bytes() for file in directory.rglob("*") if file.is_file()
    )
