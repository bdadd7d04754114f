import pytest

from perdure.testing import call
from tests.chromium import PHONE
from tests.intake.github import RULES, signed
from tests.web.browsing import press, sees

pytestmark = pytest.mark.real


async def test_on_a_phone_a_failed_delivery_is_tried_again_and_its_file_is_downloaded(stack, web, open_tab):
    (stack.folder / "brief.html").write_text("<script>alert(1)</script>")
    stack.model.replies(call("deliver_file", path="brief.html"), "Here it is.")
    await stack.serve(tools=["deliver"])
    triggers, rules = stack.client.triggers, {"when": "number > `0`", "conversation": "{number}"}
    await triggers.add("brief", "Write about {title}", agent=stack.name, **RULES, **rules)
    for request in (signed({"number": 0}), signed({"number": 7, "text": "lamps"}), signed({}, secret="guess")):
        await web.http.post("/hooks/brief", **request)
    tab = await open_tab(web.url, web.token, PHONE)
    await tab.get_by_role("link", name="Triggers").click()
    await sees(tab, "1 failed")
    await tab.get_by_text("Write about").click()
    await sees(tab, "Its body has no title.")
    await triggers.edit("brief", "Write about {text}")
    await press(tab, "Try all that failed again")
    await sees(tab, "Started a run")
    await tab.get_by_role("link", name="brief-7").click()
    await sees(tab, "Here it is.")
    async with tab.expect_download() as downloading:
        await tab.get_by_role("link", name="brief.html").click()
    assert (await (await downloading.value).path()).read_text() == "<script>alert(1)</script>"
