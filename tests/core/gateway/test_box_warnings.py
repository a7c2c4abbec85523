"""The warning about a `main` box that the config no longer includes."""

from muntin.core.protocol.pushes import BannerPush


async def test_orphaned_main_warning_is_cleared_after_box_is_moved(gateway):
    await gateway.send_and_wait("hello")
    gateway.write_config("[agents.work]", agents=("work",))
    await gateway.restart()
    (banner,) = gateway.pushes[0].banners
    assert (banner.level, "is not in use" in banner.text) == ("warning", True)
    assert banner.text in (await gateway.run_cli("agents", "list")).stderr

    (gateway.home.agents_directory / "main").rename(gateway.home.state_directory / "moved-main")
    assert (await gateway.run_cli("agents", "list")).stderr == ""
    await gateway.wait_until(lambda: BannerPush(banner.id, "", "warning") in gateway.pushes)
